package providertest

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var lifecycleChecks = checks{
	"RemovedComputeIsRestarted":       (*suite).removedCompute,
	"ARemovedVolumeIsRecreated":       (*suite).removedVolume,
	"ACrashDuringCreatesLeaksNothing": (*suite).crashDuringCreates,
	"ASweepEndsOnlyLeakedCompute":     (*suite).sweep,
	"AnUnusedSessionIsDestroyed":      (*suite).destroyAfter,
	"NewSettingsKeepTheFiles":         (*suite).newSettings,
}

// holdings counts what the back end has for some sessions.
type holdings struct{ computes, volumes int }

func (s *suite) holdings(t *testing.T, boxes ...*Session) (h holdings) {
	ours := map[wire.Digest]int{}
	for _, box := range boxes {
		ours[box.Scope()] = 1
	}
	for _, scope := range s.Computes(t, boxes[0].Fleet) {
		h.computes += ours[scope]
	}
	for _, scope := range s.Volumes(t, boxes[0].Fleet) {
		h.volumes += ours[scope]
	}
	return h
}

// awaitHoldings allows for a back end that removes things in its own time.
func (s *suite) awaitHoldings(t *testing.T, want holdings, boxes ...*Session) {
	t.Helper()
	Eventually(t, fmt.Sprintf("the back end to hold %+v", want), func() bool {
		if s.holdings(t, boxes...) == want {
			return true
		}
		time.Sleep(200 * time.Millisecond) // an engine's listing is not cheap
		return false
	})
}

// wantAfter requires a command to print stdout, and to be the only one that is told of a loss.
func (s *Session) wantAfter(notice wire.NoticeCode, command, stdout string) {
	s.t.Helper()
	r := s.Do(client.Command(command), client.Options{})
	if r.Status != wire.StatusCompleted || r.ExitCode != 0 || string(r.Stdout) != stdout {
		s.t.Fatalf("got %s\nwant exit code 0 and %q", describe(r), stdout)
	}
	wantNotice(s.t, r, notice)
	if r = s.Do(client.Command("true"), client.Options{}); r.Error != nil || len(r.Notices) > 0 {
		s.t.Errorf("then got %s\nwant no notice", describe(r))
	}
}

func (s *suite) removedCompute(t *testing.T) {
	box := s.session(t)
	box.Want("echo a > f; echo b > ~/g", "")
	s.RemoveCompute(t, box)
	box.wantAfter(wire.NoticeSandboxRestarted, "cat f ~/g", "a\nb\n")
}

func (s *suite) removedVolume(t *testing.T) {
	box := s.session(t)
	box.Want("echo a > f; echo b > ~/g", "")
	s.RemoveCompute(t, box)
	s.RemoveVolume(t, box)
	box.wantAfter(wire.NoticeSandboxRecreated, "test ! -e ~/g && touch new && ls", "new\n")
}

func (s *suite) crashDuringCreates(t *testing.T) {
	fleet := s.ownFleet(t)
	agent := fleet.Client(t)
	wantUntouched := s.Bystander(t, fleet)
	ctx, cancel := context.WithTimeout(t.Context(), 3*Patience)
	defer cancel()
	var agents conc.WaitGroup
	boxes, results := make([]*Session, 10), make([]*client.Result, 10)
	for i := range boxes {
		boxes[i] = fleet.Session(t, "default")
		agents.Go(func() {
			results[i], _ = agent.Do(ctx, client.Command("echo x >> tally"), client.Options{Session: boxes[i].Name}) // the result holds the error
		})
	}
	Eventually(t, "the first sandbox to be in the making", func() bool { return s.holdings(t, boxes...) != holdings{} })
	fleet.KillWorker(t)
	agents.Wait()

	for i, box := range boxes {
		wantStatus(t, results[i], wire.StatusCompleted)
		box.Want("cat tally", "x\n")
	}
	s.awaitHoldings(t, holdings{len(boxes), len(boxes)}, boxes...)
	for _, box := range boxes {
		agents.Go(func() {
			_, _ = agent.Do(ctx, client.Destroy(client.DestroyOptions{}), client.Options{Session: box.Name}) // a failure leaves holdings
		})
	}
	agents.Wait()
	s.awaitHoldings(t, holdings{}, boxes...)
	wantUntouched()
}

// sweep makes a real leak: the fleet loses its store, and the node its memory of the sessions.
func (s *suite) sweep(t *testing.T) {
	neighbour := s.session(t)
	wantSameNeighbour := neighbour.watchBoot()
	fleet := s.newFleet(t, map[string]string{"default": ""}, "SANDYARD_LOG=debug")
	leaked := fleet.Session(t, "default")
	leaked.Want("echo a > f", "")
	wantUntouched := s.Bystander(t, fleet)

	fleet.disconnect()
	fleet.KillWorker(t)
	must(t, os.RemoveAll(fleet.local().Path("nats")))
	must(t, os.RemoveAll(fleet.local().Path("node/sessions")))
	if got := s.holdings(t, leaked); got != (holdings{1, 1}) {
		t.Fatalf("before the sweep the back end holds %+v, want the whole sandbox", got)
	}
	fleet.awaitSweep(t)
	if swept := fleet.Log(t, "swept"); len(swept) != 1 {
		t.Errorf("one sweep logged %v, want the one leak", swept)
	}
	s.awaitHoldings(t, holdings{volumes: 1}, leaked)
	leaked.Want("cat f", "a\n")

	// Known again, it is left alone.
	wantSameBoot := leaked.watchBoot()
	fleet.disconnect()
	fleet.KillWorker(t)
	fleet.awaitSweep(t)
	wantSameBoot()
	wantSameNeighbour()
	wantUntouched()
}

// awaitSweep starts a fleet that is not running, and returns after its first sweep. It needs the debug log.
func (f *Fleet) awaitSweep(t *testing.T) {
	before := len(f.Log(t, "sweep"))
	f.Client(t)
	Eventually(t, "a sweep", func() bool { return len(f.Log(t, "sweep")) > before })
}

func (s *suite) destroyAfter(t *testing.T) {
	const after = 6 * time.Second
	fleet := s.newFleet(t, map[string]string{
		"default": fmt.Sprint("destroy_after: ", after),
		"drowsy":  fmt.Sprint("idle_timeout: 1s\ndestroy_after: ", after),
	})
	awake, asleep, used := fleet.Session(t, "default"), fleet.Session(t, "drowsy"), fleet.Session(t, "default")
	for _, box := range []*Session{awake, asleep, used} {
		box.Want("echo a > f", "")
	}
	began := time.Now()
	Eventually(t, "the unused sessions to go", func() bool {
		used.Want("sleep 0.5; cat f", "a\n")
		return time.Since(began) > after*3/2 && s.holdings(t, awake, asleep) == holdings{}
	})
	Eventually(t, "only the used session to be listed", func() bool {
		used.Want("cat f", "a\n")
		sessions, err := fleet.Client(t).Sessions(t.Context(), "", "")
		must(t, err)
		return len(sessions) == 1 && sessions[0].Session == used.Name
	})
	asleep.Want("ls", "")
}

// newSettings lowers the memory limit, or if the provider has none changes a variable.
func (s *suite) newSettings(t *testing.T) {
	fleet := s.ownFleet(t)
	box := fleet.Session(t, "default")
	box.Want("echo a > f; echo b > ~/g; sleep 300 &", "")
	settings, limited := "env: {CHANGED: now}", slices.Contains(box.capabilities().Enforces, wire.LimitMemory)
	if limited {
		settings = "policy: {memory_mb: 128}"
	}
	fleet.disconnect()
	fleet.Configure(t, s.config(map[string]string{"default": settings}))

	box.wantAfter(wire.NoticeSandboxRestarted, "cat f ~/g", "a\nb\n")
	if running := box.leftBehind(); running != "" {
		t.Errorf("the restart left %q", running)
	}
	s.awaitHoldings(t, holdings{1, 1}, box)
	if limited {
		s.memory(t, box)
	} else {
		box.Want("echo $CHANGED", "now\n")
	}
}
