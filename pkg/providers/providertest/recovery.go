package providertest

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var recoveryChecks = checks{
	"AnIdleStopKeepsFilesAndSparesJobs": (*suite).idleStop,
	"FilesOutliveTheWorker":             (*suite).filesOutliveWorker,
	"AJobOutlivesTheWorker":             (*suite).jobOutlivesWorker,
	"ARetryRunsOnce":                    (*suite).retryRunsOnce,
	"NewJobsRunAfterARestore":           (*suite).restoredQueue,
}

func (s *suite) idleStop(t *testing.T) {
	box := s.fleet.Session(t, "drowsy")
	box.Want(`sleep 2; echo a > f; echo b > "${TMPDIR:-/tmp}/kept"`, "")
	Eventually(t, "the sandbox to be stopped", func() bool {
		sessions, err := s.fleet.Client(t).Sessions(t.Context(), box.Profile, "")
		must(t, err)
		return slices.ContainsFunc(sessions, func(s wire.SessionInfo) bool { return s.Session == box.Name && !s.Awake })
	})
	box.Want("cat f", "a\n")
	if s.KeepsTemp {
		box.Want(`cat "$TMPDIR/kept"`, "b\n")
	}
}

func (s *suite) filesOutliveWorker(t *testing.T) {
	fleet := s.ownFleet(t)
	box := fleet.Session(t, "default")
	box.Want("echo a > f", "")
	fleet.KillWorker(t)
	box.Want("cat f", "a\n")
	fleet.Worker(t, "stop").WantStatus(0)
	box.Want("cat f", "a\n")
}

func (s *suite) jobOutlivesWorker(t *testing.T) {
	fleet := s.ownFleet(t)
	box := fleet.Session(t, "default")
	const command = "echo x >> tally; echo before; sleep 3; echo after; exit 7"
	task := strings.TrimSpace(fleet.Submit(t, "run", "--session", box.Name, "--detach", "--", command).WantStatus(0).Stdout)

	// Left running, the follower would be the one to bring the worker back.
	follower := Start(t, fleet.Command("submit", "result", "--follow", task))
	follower.Await("before")
	follower.Signal(os.Kill)
	follower.Wait()
	fleet.KillWorker(t)

	fleet.Submit(t, "result", "--wait", task).Want(7, "before\nafter\n").WantInStderr("started the local fleet")
	box.Want("cat tally", "x\n")
}

func (s *suite) retryRunsOnce(t *testing.T) {
	fleet := s.ownFleet(t)
	box := fleet.Session(t, "default")
	const command = "echo x >> tally; echo begun; sleep 3"
	action, options := client.Command(command), client.Options{Session: box.Name, ID: "once"}
	first := box.begin(command, options)
	fleet.KillWorker(t)
	second, _, err := fleet.Client(t).Start(t.Context(), action, options)
	must(t, err)
	want := box.Do(action, options)
	wantStatus(t, want, wire.StatusCompleted)
	polled, _ := second.Poll(t.Context())
	for _, got := range []*client.Result{first.wait(), polled} {
		if describe(got) != describe(want) || got.Duration != want.Duration {
			t.Errorf("one try got %s after %v\nand another %s after %v", describe(got), got.Duration, describe(want), want.Duration)
		}
	}
	box.Want("cat tally", "x\n")
}
