//go:build soak && linux

package soak

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A session is one agent's, for one round. Its methods may run on any goroutine.
type session struct {
	*fleet
	t    *testing.T
	name string
}

// chores are the kinds of work, the ways that it goes wrong among them. They may come in any order.
var chores = []func(session){
	session.commands, session.cells, session.files, session.streams, session.timeout, session.refusals,
	session.perCall, session.background, session.shell, session.egress, session.extension, session.vanish, session.throughGateway,
}

func (s session) ok(err error) bool {
	s.t.Helper()
	if err != nil {
		s.t.Errorf("%s: %v", s.name, err)
	}
	return err == nil
}

// want compares the start of "STATUS EXIT STDOUT".
func (s session) want(action client.Action, o client.Options, want string) *client.Result {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testfleet.Timeout)
	defer cancel()
	o.Session = s.name
	r, err := s.client.Do(ctx, action, o)
	if got := fmt.Sprintf("%s %d %s", r.Status, r.ExitCode, r.Stdout); !strings.HasPrefix(got, want) {
		s.t.Errorf("%s: got %.200q, %v, stderr %.500q; want %.200q", s.name, got, err, r.Stderr, want)
	}
	return r
}

func (s session) destroy() {
	s.want(client.Destroy(client.DestroyOptions{Purge: true}), client.Options{}, "completed")
}

func (s session) commands() {
	for i := range 20 {
		s.want(client.Command(fmt.Sprint("echo ", i, "; exit 3")), client.Options{}, fmt.Sprintln("completed 3", i))
	}
	s.want(client.Command("setsid sleep 1000 >/dev/null 2>&1 & echo left"), client.Options{}, "completed 0 left")
}

func (s session) cells() {
	s.want(client.Code("python", "print(6 * 7)"), client.Options{}, "completed 0 42")
	s.want(client.Code("python", "import time; print(7)"), client.Options{Context: "main"}, "completed 0 7")
	s.want(client.Code("python", "1 / 0"), client.Options{Context: "main"}, "completed 1")
}

func (s session) files() {
	content := []byte(strings.Repeat(rand.Text(), 100_000))
	s.want(client.WriteFile("a/b/file", content, 0o644), client.Options{}, "completed 0")
	var back bytes.Buffer
	s.want(client.ReadFile("a/b/file"), client.Options{Stdout: &back}, "completed 0")
	if !bytes.Equal(back.Bytes(), content) {
		s.t.Errorf("%s: a file of %d bytes came back as %d others", s.name, len(content), back.Len())
	}
}

func (s session) streams() {
	s.want(client.Command("wc -c"), client.Options{Stdin: bytes.NewReader(make([]byte, 3e6))}, "completed 0 3000000")
	s.want(client.Command("yes | head -c 5000000"), client.Options{Stdout: io.Discard}, "completed 0 y")
}

func (s session) timeout() {
	s.want(client.Command("sleep 1000 & sleep 1000"), client.Options{Timeout: 300 * time.Millisecond}, "timed_out")
}

func (s session) refusals() {
	s.want(client.Install("python", "requests"), client.Options{}, "refused")
	s.want(client.Argv("no-such-program"), client.Options{}, "completed 127")
	if r := s.want(client.Stat("missing"), client.Options{}, ""); wire.CodeOf(r.Err()) != wire.CodeNotFound {
		s.t.Errorf("%s: stat gave %v, want not_found", s.name, r.Err())
	}
}

func (s session) perCall() {
	s.want(client.Command("echo once"), client.Options{Profile: "once"}, "completed 0 once")
}

// background starts a server, reaches it through a forwarded port, and cancels it.
func (s session) background() {
	ctx, cancel := context.WithTimeout(context.Background(), testfleet.Timeout)
	defer cancel()
	started := s.want(client.Command("python3 -m http.server --bind 127.0.0.1 8000 > up"), client.Options{Background: true}, "pending")
	s.want(client.Command("until [ -s up ]; do sleep 0.05; done"), client.Options{}, "completed 0")
	if tunnel, err := s.client.Forward(ctx, 8000, client.Options{Session: s.name}); s.ok(err) {
		if conn, err := tunnel.Dial(ctx); s.ok(err) {
			fmt.Fprint(conn, "GET /up HTTP/1.0\r\n\r\n")
			if line, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, " 200 ") {
				s.t.Errorf("%s: the forwarded port said %q", s.name, line)
			}
			conn.Close()
		}
		tunnel.Close()
	}
	if task, err := s.client.Task(started.Task, nil, nil); s.ok(err) {
		s.ok(task.Cancel(ctx))
	}
}

func (s session) shell() {
	s.want(client.Shell(wire.Terminal{Rows: 24, Columns: 80}), client.Options{Stdin: strings.NewReader("exit 5\n"), Stdout: io.Discard}, "completed 5")
}

// egress asks for the test's own origin twice: under its allowed name, and under another.
func (s session) egress() {
	const fetch = "import urllib.request as u; print(u.urlopen(%q).read().decode())"
	s.want(client.Code("python", fmt.Sprintf(fetch, s.origin.URL)), client.Options{}, "completed 0 true")
	_, port, _ := strings.Cut(s.origin.Host, ":")
	s.want(client.Code("python", fmt.Sprintf(fetch, "https://denied.localhost:"+port)), client.Options{}, "completed 1")
}

func (s session) extension() {
	s.want(client.Invoke("empty", []byte("{}")), client.Options{}, "completed 0")
}

// vanish kills a client that is reading a job's output.
func (s session) vanish() {
	cmd := s.command("submit", "run", "--session", s.name, "--", "for i in 1 2 3; do echo $i; sleep 0.1; done")
	if output, err := cmd.StdoutPipe(); s.ok(err) && s.ok(cmd.Start()) {
		_, err := output.Read(make([]byte, 1))
		s.ok(err)
		s.ok(cmd.Process.Kill())
		_ = cmd.Wait() // it says "killed"
	}
}

func (s session) throughGateway() {
	var box e2bapi.Sandbox
	call := func(method, path, body string) []byte {
		r, _ := http.NewRequest(method, s.gatewayURL+path, strings.NewReader(body))
		r.Close, r.Header = true, http.Header{"X-Api-Key": {s.apiKey}, "Content-Type": {"application/octet-stream"}}
		r.Header.Set(e2bapi.HeaderAccessToken, box.EnvdAccessToken)
		r.Header.Set(e2bapi.HeaderSandbox, box.SandboxID)
		reply, err := (&http.Client{Timeout: testfleet.Timeout}).Do(r)
		if !s.ok(err) {
			return nil
		}
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		if s.ok(err) && reply.StatusCode >= http.StatusMultipleChoices {
			s.t.Errorf("%s: %s %s gave %s: %s", s.name, method, path, reply.Status, text)
		}
		return text
	}
	s.ok(json.Unmarshal(call("POST", "/sandboxes", "{}"), &box))
	call("POST", "/files?path=/workspace/note", s.name)
	if got := call("GET", "/files?path=/workspace/note", ""); string(got) != s.name {
		s.t.Errorf("%s: the gateway gave back %q", s.name, got)
	}
	call("DELETE", "/sandboxes/"+box.SandboxID, "")
}
