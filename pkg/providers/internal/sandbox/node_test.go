package sandbox_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A nodeStep is a cell, and what it must give. One that prints "stop\n" is cancelled then.
type nodeStep struct {
	code, input, cwd string
	env              map[string]string
	// want is its stdout, and then in brackets whatever else its result has.
	want, inStderr string
}

var nodeStories = map[string][]nodeStep{
	"variables and values": {
		{code: "let a = 1; const b = 2, path = 'mine', process = 0; class C { n = 3 }; var d = 4; function f() { return a + b }"},
		{code: "let a = 10; const b = 20; class C { n = 30 }\nconsole.log(f(), d, path); new C", want: "30 4 mine\n[= C { n: 30 }]"},
		{code: "const w = await new Promise((done) => setTimeout(done, 1, 'é')); w", want: "[= 'é']"},
		{code: "(async () => { await null; console.log(w); return 2n ** 64n })()", want: "é\n[= 18446744073709551616n]"},
		{code: "null", want: "[= null]"},
		{code: "\ufeff#!/usr/bin/env node\r\n-0 // the end", want: "[= -0]"},
		{code: "console.log('x'.repeat(200_000).slice(0, 1)) /*" + strings.Repeat("long ", 60_000) + "*/", want: "x\n"},
	},
	"errors": {
		{code: "const b = 1; function f() {\n  null.x\n}"},
		{code: "f()", want: "[exit 1][TypeError]", inStderr: "at f (<cell-1>:2:8)\n    at <cell-2>:1:1\n"},
		{code: "b = 2", want: "[exit 1][TypeError]", inStderr: "constant"},
		{code: "let b = 2", want: "[exit 1][SyntaxError]", inStderr: "same keyword"},
		{code: "1\nlet x = (;", want: "[exit 1][SyntaxError]", inStderr: "<cell-5>:2"},
		{code: "class Mine extends Error {}; await null; throw new Mine('m')", want: "[exit 1][Mine]", inStderr: ": m"},
		{code: "throw 'text'", want: "[exit 1][Uncaught]", inStderr: "'text'"},
		{code: "const late = missing", want: "[exit 1][ReferenceError]", inStderr: "missing"},
		{code: "const late = 1; Promise.reject(new RangeError('r')); late", want: "[= 1]", inStderr: "Uncaught RangeError: r"},
		{code: "await new Promise((done) => setTimeout(() => { setTimeout(done); throw new URIError('u') }))", inStderr: "Uncaught URIError: u"},
		{code: "process.exitCode = 4; b", want: "[exit 4][= 1]"},
		{code: "console.log('last'); process.exit(3)", want: "last\n[exit 3][context_reset]"},
		{code: "typeof b", want: "[= 'undefined'][context_reset]"},
	},
	"imports": {
		{code: "fs.mkdirSync('sub'); fs.writeFileSync('sub/c.cjs', 'exports.c = 1'); fs.writeFileSync('sub/m.mjs', 'export default 2; export const m = 3, n = 4')"},
		{code: "require('./sub/c.cjs').c + (await import('./sub/m.mjs')).m", want: "[= 4]"},
		{code: "import d, {\n  m as k, // why\n  n,\n} from './m.mjs'\nimport * as all from \"./m.mjs\"; import './c.cjs';\n[d, k, n, all.m]", cwd: "sub", want: "[= [ 2, 3, 4, 3 ]]"},
		{code: "import d from './m.mjs'\n// import x from 'y'\n;[`\nimport a from 'b'`, { import: () => d }.import(), require('./c.cjs').c]", want: `[= [ "\nimport a from 'b'", 2, 1 ]]`},
		{code: "import.meta.url.endsWith('/sub/cell.js') && __dirname === process.cwd()", want: "[= true]"},
		{code: "import {\n  no } from './m.mjs'", want: "[exit 1][SyntaxError]", inStderr: "no export named 'no'"},
		{code: "import {", want: "[exit 1][SyntaxError]", inStderr: "import"},
	},
	"input, children and variables": {
		{code: "process.env.NODE_NO_WARNINGS", env: map[string]string{"NODE_NO_WARNINGS": "1"}, want: "[= '1']"},
		{code: "fs.readFileSync(0, 'utf8') + fs.readFileSync('/dev/stdin') + process.env.K", input: "in ", env: map[string]string{"K": "a=b"}, want: "[= 'in a=b']"},
		{code: "for await (const line of readline.createInterface({ input: process.stdin })) console.log(line)", input: "a\nb", want: "a\nb\n"},
		{code: "for await (const data of process.stdin) console.log(data); [process.env.K, process.env.NODE_NO_WARNINGS]", want: "[= [ undefined, undefined ]]"},
		{code: "await stream.promises.pipeline(process.stdin, process.stdout)", input: "piped", want: "piped"},
		{code: "void process.stdout.end('last')", want: "last"},
		{code: "console.log('next')", want: "next\n"},
		{code: "void child_process.execSync('echo out; echo err >&2', { stdio: 'inherit' })", want: "out\n", inStderr: "err\n"},
		{code: "1", env: map[string]string{"NODE_OPTIONS": "--no-warnings"}, want: "[refused]"},
	},
	"cancels": {
		{code: "let n = 5"},
		{code: "console.log('stop'); while (true) {}", want: "stop\n[cancelled][exit 130][Interrupted]", inStderr: "stopped"},
		{code: "console.log('stop'); for (;;) process.stdout.write('')", want: "stop\n[cancelled][exit 130][Interrupted]", inStderr: "stopped"},
		{code: "setTimeout(console.log, 0, 'stop'); for (;;) await new Promise((done) => setTimeout(done, 600_000))", want: "stop\n[cancelled][exit 130][Interrupted]", inStderr: "stopped"},
		{code: "[n, process.getActiveResourcesInfo().includes('Timeout')]", want: "[= [ 5, false ]]"},
		{code: "await new Promise((done) => net.createServer(done).listen('socket', () => console.log('stop')))", want: "stop\n[cancelled][exit 130][context_reset]"},
	},
}

var supervisor = sync.OnceValues(func() (*process.Supervisor, error) {
	return process.NewSupervisor(process.Options{Family: process.NewFamily()})
})

func TestNodeCell_GivesRightResultsAndSaysWhenItsStateIsLost(t *testing.T) {
	t.Parallel()
	node, err := exec.LookPath("node")
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	for name, steps := range nodeStories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := withNode(t, node)
			for i, s := range steps {
				got, stderr := s.run(t, box, i)
				if got != s.want || !strings.Contains(stderr, s.inStderr) || s.inStderr == "" && stderr != "" || strings.Contains(stderr, "node:") {
					t.Errorf("%.200s\ngot %q and %q\nwant %q and %q", s.code, got, stderr, s.want, s.inStderr)
				}
			}
			nodeStep{code: "process.exit()"}.run(t, box, len(steps))
		})
	}
}

// withNode returns a sandbox whose guest runs in this process.
func withNode(t *testing.T, node string) providers.Sandbox {
	sup, err := supervisor()
	if err != nil {
		t.Fatal(err)
	}
	site := program.Site{Home: t.TempDir(), Temp: t.TempDir(), SystemPath: program.SystemPath}
	site.Runtimes = map[string][]string{"node": {node}}
	ours, theirs := net.Pipe()
	go server.New(server.Options{Start: sup.Start, Workspace: t.TempDir(), Temp: site.Temp, Linger: time.Hour}).Attach(theirs)
	box, err := sandbox.Attach(t.Context(), ours, sandbox.Options{Site: site, Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { box.Close() })
	return box
}

func (s nodeStep) run(t *testing.T, box providers.Sandbox, i int) (got, stderr string) {
	stop := make(chan struct{})
	out, errs := &transcript{stop: sync.OnceFunc(func() { close(stop) })}, &transcript{stop: func() {}}
	job := providers.Job{
		Seq: uint64(i + 1), Timeout: time.Minute, Cancel: stop, Stdout: out, Stderr: errs,
		Request: &wire.ExecutionRequest{Op: wire.OpCode, Language: "node", Context: "c", Code: s.code, Cwd: s.cwd, Env: s.env},
	}
	if s.input != "" {
		job.Input = func(offset int64) io.ReadCloser { return io.NopCloser(strings.NewReader(s.input[offset:])) }
	}
	exit, err := box.Run(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	if exit.Status != wire.StatusCompleted {
		fmt.Fprintf(out, "[%s]", exit.Status)
	}
	if exit.Code != 0 {
		fmt.Fprintf(out, "[exit %d]", exit.Code)
	}
	for _, output := range exit.Outputs {
		fmt.Fprintf(out, "[= %s]", output.Data)
	}
	if exit.Exception != nil {
		fmt.Fprintf(out, "[%s]", exit.Exception.Name)
	}
	for _, notice := range exit.Notices {
		fmt.Fprintf(out, "[%s]", notice.Code)
	}
	return out.String(), errs.String()
}

// A transcript collects output, and calls stop when that asks for it.
type transcript struct {
	bytes.Buffer
	stop func()
}

func (o *transcript) WriteAt(p []byte, _ int64) (int, error) {
	o.Write(p)
	if strings.HasSuffix(o.String(), "stop\n") {
		o.stop()
	}
	return len(p), nil
}
