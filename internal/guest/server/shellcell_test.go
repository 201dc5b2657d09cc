package server_test

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A step is a command in a lasting shell, and what it must give. One that prints "stop\n" is cancelled then.
type step struct {
	command, input, dir string
	env                 map[string]string

	stdout string
	// inStderr is "any" where that differs among shells.
	inStderr string
	code     int
	// ends says that the shell does, and onlyBash that other shells leave the step out.
	ends, onlyBash bool
}

const cancelled = 137

var (
	setState  = step{command: "mkdir -p sub; cd sub; v=1; export e=2; f() { echo f$1; }; alias a='echo alias'"}
	wantState = step{command: "echo ${PWD##*/} $v; printenv e; f 3; a", stdout: "sub 1\n2\nf3\nalias\n"}
	wantNone  = step{command: "echo [$v]", stdout: "[]\n"}
)

var shellStories = map[string][]step{
	"statuses": {
		{command: "(exit 7)", code: 7},
		{command: "echo $?", stdout: "7\n"},
		{command: "IFS=2; (exit 123)", code: 123},
		{command: "unset IFS"},
		{command: "-x", code: 127, inStderr: "not found"},
		{command: "\nnowhere", code: 127, inStderr: "line 2: nowhere", onlyBash: true},
		{command: "declare -A m=([k]=w)", onlyBash: true},
		{command: "echo ${m[k]}", stdout: "w\n", onlyBash: true},
		{command: "printf %s 'it'\\''s \t é !! \\n' # " + strings.Repeat("long ", 2000), stdout: "it's \t é !! \\n"},
		wantState,
	},
	"unfinished commands": {
		{command: `echo "a`, code: 2, inStderr: "\n"},
		wantState,
		{command: "echo $(a", code: 2, inStderr: "\n"},
		{command: "if true; then", code: 2, inStderr: "\n"},
		{command: "cat <<END 2>&1\nline\n", stdout: "line\n", inStderr: "any"},
		{command: "echo a \\\n", stdout: "a\n"},
		wantState,
	},
	"input": {
		{command: "cat; read -r line", code: 1},
		{command: "read -r line; echo $line", input: "first\necho second\n", stdout: "first\n"},
		{command: "cat; cat /dev/stdin", input: "all", stdout: "all"},
		{command: "cat; echo a | sort; sort", stdout: "a\n"},
		wantState,
	},
	"redirections": {
		{command: "exec >out 2>&1 </dev/zero 3>three; echo hidden"},
		{command: "cat out; cat; echo kept >&3; cat three; echo e >/dev/stderr", stdout: "hidden\nkept\n", inStderr: "e\n"},
		{command: "exec <&- >&- 2>&-"},
		{command: "set -C; echo() { :; }; alias eval=no command=no exec=no builtin=no"},
		{command: "unset -f echo; unalias eval command exec builtin"},
		wantState,
	},
	"folder and variables": {
		{command: "echo $v; printenv n; w=3", env: map[string]string{"v": "it's", "n": "a\nb"}, stdout: "it's\na\nb\n"},
		{command: "echo $v [$n] $w", stdout: "1 [] 3\n"},
		{command: "cd ..; mkdir other"},
		{command: "true", dir: "sub"},
		wantState,
	},
	"exit": {
		{command: "trap 'echo out; echo err >&2' EXIT"},
		{command: "exit 3", code: 3, stdout: "out\n", inStderr: "err\n", ends: true},
		wantNone,
		{command: "exec sh -c 'sleep 0.1; echo last; exit 4'", stdout: "last\n", code: 4, ends: true},
		{command: "kill $$; sleep 1", code: 143, ends: true},
		{command: "sleep 600 >/dev/null 2>&1 & echo $! >pid; exit", ends: true},
		{command: "kill $(cat pid)"},
	},
	"set -e": {
		{command: "set -e; false && true", code: 1, onlyBash: true},
		{command: "(exit 5); echo no", code: 5, onlyBash: true},
		{command: "false; echo off", stdout: "off\n", onlyBash: true},
		wantState,
		{command: "set -e; trap 'echo cleaned' EXIT; (exit 6); echo no", stdout: "cleaned\n", code: 6, ends: true},
		{command: "set -e; g() { false; echo no; }; g; echo no", code: 1, ends: true},
		wantNone,
	},
	"traps and tracing": {
		{command: "trap 'echo caught' USR1"},
		{command: "kill -s USR1 $$; :", stdout: "caught\n"},
		{command: "trap 'echo err' ERR; false", stdout: "err\n", code: 1, onlyBash: true},
		{command: "trap '' INT TERM; echo stop; while :; do :; done", stdout: "stop\n", code: cancelled},
		{command: "set -x", inStderr: "any"},
		{command: "set +x", inStderr: "+ set +x\n"},
		wantState,
	},
	"cancels": {
		{command: "(trap '' TERM; while :; do sleep 0.05 || echo >hurt; done) >/dev/null 2>&1 & old=$!"},
		{command: "echo stop; while :; do :; done; echo no", stdout: "stop\n", code: cancelled},
		{command: "g() { local v=2; while :; do :; done; }; echo stop; while :; do g; done", stdout: "stop\n", code: cancelled},
		{command: "mkfifo ../idle; (sleep 0.05; echo stop) & read -r _ <>../idle; echo no", stdout: "stop\n", code: cancelled, inStderr: "any"},
		{command: "sh -c 'echo stop; exec sleep 600'; echo no", stdout: "stop\n", code: cancelled, inStderr: "any"},
		{command: "sh -c 'trap \"\" TERM; echo $$ >pid; echo stop; exec sleep 600' & wait", stdout: "stop\n", code: cancelled, inStderr: "any"},
		{command: "kill -0 $(cat pid) 2>/dev/null; echo $?; (false; exit); echo $?; ls; kill -9 $old", stdout: "1\n1\npid\n", inStderr: "any"},
		{command: "wait", inStderr: "any"},
		wantState,
		{command: "kill -s INT $$; sleep 1", code: 130, ends: true},
	},
	"a shell that does not give way": {
		{command: "trap '' URG; echo stop; kill -s STOP $$", stdout: "stop\n", code: cancelled, ends: true},
		wantNone,
	},
	"background jobs": {
		{command: "mkfifo go done; (read -r _ <go; echo late; echo >done) &"},
		{command: "echo >go; read -r _ <done; wait $!"},
		wantState,
	},
}

func TestShellCell_GivesRightResultsAndSaysWhenItsStateIsLost(t *testing.T) {
	t.Parallel()
	if signal.Ignored(os.Interrupt) { // the shells would inherit that, as they do not from a real guest
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	for _, shell := range [][]string{{"bash"}, {"dash"}, {"busybox", "sh"}} {
		for name, steps := range shellStories {
			t.Run(shell[0]+"/"+name, func(t *testing.T) {
				t.Parallel()
				if _, err := exec.LookPath(shell[0]); err != nil {
					if os.Getenv("CI") == "true" && shell[0] != "busybox" { // test/images has that
						t.Fatal(err)
					}
					t.Skip(err)
				}
				tell(t, shell, append([]step{setState}, steps...))
			})
		}
	}
}

// tell runs the steps in one context of a new guest.
func tell(t *testing.T, shell []string, steps []step) {
	sup, err := supervisor()
	if err != nil {
		t.Fatal(err)
	}
	home, temp := t.TempDir(), t.TempDir()
	guest, err := client.Attach(t.Context(), connect(server.New(server.Options{Start: sup.Start, Workspace: t.TempDir(), Temp: temp, Linger: time.Hour})), 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer guest.Close()
	ended := false
	for i, s := range append(steps, step{command: "trap - EXIT; exit 0", ends: true}) {
		if s.onlyBash && shell[0] != "bash" {
			continue
		}
		exit, stdout, stderr := s.run(t, guest, uint64(i+1), stream.Program{Argv: shell, Home: home, Env: []string{"PATH=" + os.Getenv("PATH")}})
		status := wire.StatusCompleted
		if s.code == cancelled {
			status = wire.StatusCancelled
		}
		// sh starts a new line after a command that it drops.
		quiet := s.inStderr == "" && (stderr == "" || s.code == cancelled && stderr == "\n")
		told := s.inStderr == "any" || s.inStderr != "" && strings.Contains(stderr, s.inStderr)
		if exit.Status != status || exit.Code != s.code || exit.ResetBefore != ended || exit.ResetDuring != s.ends || stdout != s.stdout || !quiet && !told {
			t.Errorf("%.100s\ngot %+v with %q and %q\nwant %d with %q and %q, and the shell's end: %v", s.command, exit, stdout, stderr, s.code, s.stdout, s.inStderr, s.ends)
		}
		ended = exit.ResetDuring
	}
	if left, _ := filepath.Glob(temp + "/*"); len(left) > 0 {
		t.Errorf("the pipes %q are left", left)
	}
}

func (s step) run(t *testing.T, guest *client.Client, seq uint64, program stream.Program) (exit stream.Exit, stdout, stderr string) {
	program.Dir, program.Cell = s.dir, &stream.Cell{Kind: stream.CellShell, Context: "c", Code: s.command, Env: s.env}
	stop := make(chan struct{})
	out, errs := &transcript{stop: sync.OnceFunc(func() { close(stop) })}, &transcript{stop: func() {}}
	job := client.Job{Seq: seq, Program: program, Timeout: 30 * time.Second, Cancel: stop, Stdout: out, Stderr: errs}
	if s.input != "" {
		job.Input = func(offset int64) io.ReadCloser { return io.NopCloser(strings.NewReader(s.input[offset:])) }
	}
	exit, err := guest.Run(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	return exit, out.String(), errs.String()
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
