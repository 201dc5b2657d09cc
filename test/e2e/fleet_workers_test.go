package e2e

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// fleetInstallConfig has installers that leave their name in a file.
func fleetInstallConfig(maxProtocol int) string {
	return fmt.Sprintf(`
worker: {max_protocol: %d}
profiles:
  default:
    policy: {package_install: {ecosystems: [python, node]}}
    local:
      package_installers:
        python: [sh, -c, 'echo python "$@" >> /workspace/installs', sh]
        node: [sh, -c, 'echo node "$@" >> /workspace/installs', sh]
`, maxProtocol)
}

func TestNodeInstallNeverReachesAWorkerOfProtocol1(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	old := fleetStartNode(t, fleet, fleetInstallConfig(1))
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	ada.run("owned", "touch installs")

	for _, session := range []string{"new", "owned"} {
		if _, err := ada.client.Do(t.Context(), client.Install("node", "left-pad"), client.Options{Session: session}); wire.CodeOf(err) != wire.CodeUnsupportedProtocol {
			t.Errorf("through the client: %v, want %s", err, wire.CodeUnsupportedProtocol)
		}
		for _, claimed := range []int{wire.Protocol2, wire.Protocol1} { // the second envelope understates it
			e := ada.envelope("node"+strconv.Itoa(claimed), wire.ExecutionRequest{Op: wire.OpInstall, Session: session, Ecosystem: "node", Packages: []string{"left-pad"}})
			e.Protocol = claimed
			rawWantRefusal(t, ada.send(e), wire.CodeUnsupportedProtocol)
		}
	}
	ada.wantResult(ada.start(client.Install("python", "six"), client.Options{Session: "owned"}), wire.StatusCompleted, "")
	ada.wantOutput("owned", "cat installs", "python six\n")
	if got := old.Sandboxes(); len(got) != 1 {
		t.Errorf("there are %d sandboxes, want 1", len(got))
	}

	// Once there is a worker that can, the same request goes to it.
	upgraded := fleetStartNode(t, fleet, fleetInstallConfig(2))
	result := ada.wantResult(ada.start(client.Install("node", "left-pad"), client.Options{Session: "later"}), wire.StatusCompleted, "")
	if result.Worker != upgraded.ID() {
		t.Errorf("it ran on %s, want %s", result.Worker, upgraded.ID())
	}
	ada.wantOutput("later", "cat installs", "node left-pad\n")
}

func TestTwoWorkersKeepEachSessionInOrderOnOneNode(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	nodes := []*rig.Worker{fleetStartNode(t, fleet, fleetPlainConfig), fleetStartNode(t, fleet, fleetPlainConfig)}
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	const sessions, requests = 8, 25
	padding := " # " + strings.Repeat("x", 4000) // so that the backlog is too large to stay in memory

	var want strings.Builder
	for i := range requests {
		fmt.Fprintln(&want, i)
	}
	var all conc.WaitGroup
	for s := range sessions {
		all.Go(func() {
			for i := range requests {
				o := client.Options{Session: strconv.Itoa(s), ID: strconv.Itoa(i), Detach: true}
				for range 2 { // a duplicate of each
					if _, err := ada.client.Do(t.Context(), client.Command("sleep 0.02; echo "+o.ID+" >> tally"+padding), o); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	all.Wait()
	for s := range sessions {
		ada.wantOutput(strconv.Itoa(s), "cat tally", want.String())
	}
	if a, b := len(nodes[0].Sandboxes()), len(nodes[1].Sandboxes()); a == 0 || b == 0 || a+b != sessions {
		t.Errorf("the nodes have %d and %d sandboxes, want %d shared between them", a, b, sessions)
	}
}

// fleetRunning starts a job that prints a line, waits for its stdin and prints that. It returns once the first line has come.
func fleetRunning(a *rawAgent, action client.Action, o client.Options) (finish func(input string) (*client.Result, string)) {
	a.t.Helper()
	stdin, typist := io.Pipe()
	reader, stdout := io.Pipe()
	o.Stdin, o.Stdout = stdin, stdout
	var result *client.Result
	go func() {
		result, _ = a.client.Do(testfleet.Context(a.t), action, o)
		stdout.Close()
	}()
	first := make([]byte, len("up\n"))
	_, err := io.ReadFull(reader, first)
	testfleet.Check(a.t, err)
	return func(input string) (*client.Result, string) {
		go func() {
			_, err := io.Copy(typist, strings.NewReader(input))
			typist.CloseWithError(err)
		}()
		rest, _ := io.ReadAll(reader)
		stdin.Close()
		return result, string(first) + string(rest)
	}
}

func TestJobAndItsChannelOutliveTheWorker(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			fleet := testfleet.Start(t)
			node := fleetStartNode(t, fleet, fleetPlainConfig)
			ada := rawConnect(t, fleet, fleet.Agent("ada"))
			finish := fleetRunning(ada, client.Code("bash", "echo x >> tally; echo up; cat; exit 7"), client.Options{Session: "s"})
			queued := ada.start(client.Command("echo y >> tally"), client.Options{Session: "s"})
			cancelled := ada.start(client.Command("echo z >> tally"), client.Options{Session: "s"})

			node.Signal(sig)
			var canceller conc.WaitGroup
			canceller.Go(func() {
				if err := cancelled.Cancel(testfleet.Context(t)); err != nil {
					t.Error(err)
				}
			})
			// The successor would refuse the job, and collects it all the same.
			node.Start("profiles: {default: {policy: {languages: []}}}\n")
			canceller.Wait()

			input := strings.Repeat("0123456789abcdef", 1<<18)
			if result, live := finish(input); result.Status != wire.StatusCompleted || result.ExitCode != 7 || live != "up\n"+input {
				t.Errorf("got %s, exit code %d, error %v and %d bytes live; want completed, 7 and %d", result.Status, result.ExitCode, result.Error, len(live), len(input)+3)
			}
			ada.wantResult(queued, wire.StatusCompleted, "")
			ada.wantResult(cancelled, wire.StatusCancelled, "")
			ada.wantOutput("s", "cat tally", "x\ny\n")
		})
	}
}

func TestJobWhoseSandboxDiedWithTheWorkerIsInterrupted(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	finish := fleetRunning(ada, client.Command("echo x >> tally; echo up; cat"), client.Options{Session: "s"})
	node.Signal(syscall.SIGKILL)
	testfleet.Check(t, node.Provider().Stop(t.Context(), node.Sandboxes()[0].Handle))
	node.Start(fleetPlainConfig)

	if result, _ := finish(""); result.Status != wire.StatusInterrupted {
		t.Errorf("got %s, want interrupted", rawJSON(result))
	}
	next := ada.run("s", "cat tally")
	if !bytes.Equal(next.Stdout, []byte("x\n")) || len(next.Notices) != 1 || next.Notices[0].Code != wire.NoticeSandboxRestarted {
		t.Errorf("the next job got %s, want one line and sandbox_restarted", rawJSON(next))
	}
}

func TestSessionStaysWithItsNodeUntilForced(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	gone := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	ada.run("s", "touch file")
	other := fleetStartNode(t, fleet, fleetPlainConfig)
	gone.Signal(syscall.SIGTERM)

	ada.wantResult(ada.start(client.Command("true"), client.Options{Session: "s", StartWithin: time.Second}), wire.StatusRefused, wire.CodeSessionUnavailable)
	waiting := ada.start(client.Command("true"), client.Options{Session: "s"})
	ada.wantResult(ada.start(client.Destroy(client.DestroyOptions{Force: true}), client.Options{Session: "s"}), wire.StatusCompleted, "")
	ada.wantResult(waiting, wire.StatusRefused, wire.CodeSessionUnavailable)
	if got := other.Sandboxes(); len(got) != 0 {
		t.Errorf("the session moved to an empty sandbox: %v", got)
	}
	ada.wantOutput("s", "ls", "")
}

func TestPausedWorkerIsDeclaredDeadAndJoinsAgain(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	paused := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	finish := fleetRunning(ada, client.Command("echo x >> tally; echo up; cat"), client.Options{Session: "s"})
	peer := fleetStartNode(t, fleet, fleetPlainConfig)

	paused.Signal(syscall.SIGSTOP)
	testfleet.Await(t, "the peer to notice", func() bool { return strings.Contains(peer.Log(), "declared a silent worker dead") })
	ada.wantOutput("elsewhere", "echo served", "served\n")
	paused.Signal(syscall.SIGCONT)
	testfleet.Await(t, "the worker to notice", func() bool { return strings.Contains(paused.Log(), "joining again") })

	if result, live := finish("late\n"); result.Status != wire.StatusCompleted || live != "up\nlate\n" {
		t.Errorf("got %s with %q live, want the job's real result", rawJSON(result), live)
	}
	ada.wantOutput("s", "cat tally", "x\n")
}

func TestAgentHearsOfAFleetWithNoWorker(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	result, err := ada.client.Do(testfleet.Context(t), client.Command("true"), client.Options{})
	if result.Status != wire.StatusRefused || wire.CodeOf(err) != wire.CodeFleetUnavailable {
		t.Errorf("got %s, want a refusal with %s", rawJSON(result), wire.CodeFleetUnavailable)
	}
}
