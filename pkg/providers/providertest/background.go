package providertest

import (
	"bytes"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var backgroundChecks = checks{
	"AJobFreesTheTurnAndTakesOrders": (*suite).backgroundJob,
	"AShellHasATerminal":             (*suite).terminal,
	"APortIsForwarded":               (*suite).forward,
}

func (s *Session) with(op wire.Op) *Session {
	if !slices.Contains(s.capabilities().Operations, op) {
		s.t.Skipf("the provider does not claim %s", op)
	}
	return s
}

// background starts a job that is cancelled when its session is destroyed.
func (s *Session) background(action client.Action, o client.Options) *client.Task {
	s.t.Helper()
	r := s.Do(action, o)
	wantStatus(s.t, r, wire.StatusPending)
	task, err := s.Fleet.Client(s.t).Task(r.Task, nil, nil)
	must(s.t, err)
	return task
}

// awaitLog returns once a job's stdout holds some text.
func (s *Session) awaitLog(task *client.Task, text string) {
	s.t.Helper()
	Eventually(s.t, "the log to show "+text, func() bool {
		r, _, err := task.Logs(s.t.Context(), wire.Offsets{})
		must(s.t, err)
		if found := bytes.Contains(r.Stdout, []byte(text)); found || r.Status == wire.StatusPending {
			time.Sleep(20 * time.Millisecond)
			return found
		}
		s.t.Fatalf("the job ended without %q: %s", text, describe(r))
		return false
	})
}

func (s *suite) backgroundJob(t *testing.T) {
	box, ctx := s.session(t).with(wire.OpLogs), t.Context()
	task := box.background(client.Command("trap 'echo bye; exit 9' TERM; seq 200000; while read line; do echo got $line; done; echo eof; while :; do sleep 0.1; done"),
		client.Options{Background: true})
	box.Want("echo next", "next\n")
	wantStatus(t, box.Do(client.Command("sleep 600"), client.Options{Timeout: 200 * time.Millisecond}), wire.StatusTimedOut)
	jobs, err := s.fleet.Client(t).Jobs(ctx, client.Options{Profile: box.Profile, Session: box.Name})
	if err != nil || len(jobs) != 1 || jobs[0].Task != task.Handle() || jobs[0].Pid == 0 {
		t.Fatalf("the jobs are %+v (%v), want the one", jobs, err)
	}

	box.begin("echo holding the turn; sleep 600", client.Options{})
	must(t, task.Write(ctx, []byte("one\n")))
	must(t, task.CloseInput(ctx))
	box.awaitLog(task, "200000\ngot one\neof\n")
	must(t, task.Signal(ctx, "TERM"))
	if r, _ := task.Wait(ctx); r.ExitCode != 9 || r.StdoutDropped == 0 {
		t.Fatalf("got %s\nwant exit code 9, and too much output for a result", describe(r))
	}
	if err := task.Signal(ctx, "TERM"); wire.CodeOf(err) != wire.CodeNotFound {
		t.Errorf("signalling a job that has ended gave %v", err)
	}

	const lineOf100000, size = 588_888, 1_288_911
	var rest strings.Builder
	task, err = s.fleet.Client(t).Task(task.Handle(), &rest, nil)
	must(t, err)
	r, next, err := task.Logs(ctx, wire.Offsets{Stdout: lineOf100000})
	if err != nil || r.ExitCode != 9 || next.Stdout != size || rest.Len() != size-lineOf100000 || !strings.HasPrefix(rest.String(), "100000\n100001\n") {
		t.Errorf("from the middle came %d bytes, %.20q, up to %d (%v)", rest.Len(), rest.String(), next.Stdout, err)
	}
}

func (s *suite) terminal(t *testing.T) {
	box, ctx := s.session(t).with(wire.OpShell), t.Context()
	box.Require("stty")
	task := box.background(client.Shell(wire.Terminal{Columns: 100, Rows: 30}), client.Options{})
	must(t, task.Write(ctx, []byte("stty size\n")))
	box.awaitLog(task, "30 100")
	must(t, task.Resize(ctx, wire.Terminal{Columns: 120, Rows: 40}))
	must(t, task.Write(ctx, []byte("stty size\n")))
	box.awaitLog(task, "40 120")
	if box.capabilities().Isolation != wire.IsolationGVisor { // whose terminals had no Ctrl-C before 2023
		must(t, task.Write(ctx, []byte("sh -c 'echo $((3 * 3))th; exec sleep 600'\n")))
		box.awaitLog(task, "9th")
		must(t, task.Write(ctx, []byte("\x03")))
		box.awaitLog(task, "^C")
	}
	must(t, task.Write(ctx, []byte("echo $((6 * 7))nd; exit 4\n")))
	box.awaitLog(task, "42nd")
	if r, _ := task.Wait(ctx); r.Status != wire.StatusCompleted || r.ExitCode != 4 {
		t.Errorf("got %s\nwant exit code 4", describe(r))
	}
}

// echoServer is Python that writes its port to the file "port", and then answers each connection with all that it was sent.
const echoServer = `
import socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self): self.wfile.write(self.rfile.read())
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
open("port", "w").write(str(server.server_address[1]))
print("listening")
server.serve_forever()
`

func (s *suite) forward(t *testing.T) {
	box := s.session(t).with(wire.OpForward)
	o := client.Options{Profile: box.Profile, Session: box.Name}
	if _, err := s.fleet.Client(t).Forward(t.Context(), 8000, o); wire.CodeOf(err) != wire.CodeNotFound {
		t.Errorf("forwarding from a session that does not exist gave %v", err)
	}
	box.awaitLog(box.background(python(echoServer), client.Options{Background: true}), "listening")
	port, err := strconv.Atoi(box.OK(client.Command("cat port")))
	must(t, err)
	tunnel, err := s.fleet.Client(t).Forward(t.Context(), port, o)
	must(t, err)
	defer tunnel.Close()

	var all conc.WaitGroup
	defer all.Wait()
	for i := range byte(4) {
		conn, err := tunnel.Dial(t.Context())
		must(t, err)
		all.Go(func() {
			sent := bytes.Repeat([]byte{i, 0xff, '\n'}, 500_000)
			_ = conn.SetDeadline(time.Now().Add(Patience))
			_, _ = conn.Write(sent) // a failure shows in the echo
			conn.Close()
			if got, err := io.ReadAll(conn); !bytes.Equal(got, sent) {
				t.Errorf("%d of %d bytes came back (%v)", len(got), len(sent), err)
			}
		})
	}
}
