//go:build soak && linux

// Package soak keeps one fleet at mixed work for long, and checks that it gives back all that it took.
package soak

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

var (
	span   = flag.Duration("for", 20*time.Minute, "how long to work")
	agents = flag.Int("agents", 4, "how many work at once")

	binDir = os.Getenv("SANDYARD_TEST_BIN")
)

func TestSoak_EndsWhereItBegan(t *testing.T) {
	if binDir == "" {
		t.Fatal("SANDYARD_TEST_BIN is not set; `make soak` sets it")
	}
	f := startFleet(t)

	// Some things are made at their first use, and then kept.
	f.work(t, "first", 0)
	began := f.atRest(t)

	done := f.work(t, "soak", *span)
	ended := f.atRest(t)
	for deadline := time.Now().Add(testfleet.Timeout); len(ended.above(began)) > 0 && time.Now().Before(deadline); time.Sleep(time.Second) {
		ended = f.measure(t)
	}

	t.Logf("%d chores in %v", done, *span)
	t.Logf("%-28s %10s %10s %10s", "", "began", "most", "ended")
	for _, name := range slices.Sorted(maps.Keys(ended)) {
		t.Logf("%-28s %10d %10d %10d", name, began[name], f.most[name], ended[name])
	}
	for _, name := range ended.above(began) {
		t.Errorf("%s began at %d and ended at %d", name, began[name], ended[name])
	}
	mustRise := []string{"worker goroutines", "worker descriptors", "processes", "mounts", "state bytes"}
	if os.Geteuid() == 0 {
		mustRise = append(mustRise, "cgroups")
	} else if f.most["cgroups"] == 0 {
		t.Log("no cgroup was made, so none was checked; run it as root")
	}
	for _, name := range mustRise {
		if f.most[name] <= began[name] {
			t.Errorf("%s never rose above %d, so a leak would not show in it", name, began[name])
		}
	}
}

// work has each agent do every chore in a session and destroy that, at least once and until the time is up.
func (f *fleet) work(t *testing.T, stage string, span time.Duration) int64 {
	var done atomic.Int64
	var crew conc.WaitGroup
	end := time.Now().Add(span)
	for agent := range *agents {
		crew.Go(func() {
			for round := 0; !t.Failed() && (round == 0 || time.Now().Before(end)); round++ {
				s := session{f, t, fmt.Sprintf("%s-%d-%d", stage, agent, round)}
				for i := range chores {
					chores[(i+agent+round)%len(chores)](s)
					done.Add(1)
				}
				f.measure(t)
				s.destroy()
			}
		})
	}
	crew.Wait()
	if t.Failed() {
		t.FailNow()
	}
	return done.Load()
}
