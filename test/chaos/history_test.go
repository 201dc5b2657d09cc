//go:build chaos

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	lostFile   = "found a file missing"
	strayFile  = "found a file that it should not have"
	failedStep = "for a snapshot, a fork, a restore or a file failed"
)

// A history takes one session through writes, snapshots, forks and restores, and knows which files each should find.
type history struct {
	load    *load
	session string
	random  *rand.Rand
	steps   atomic.Int64

	requests int
	files    []string
	saved    map[string][]string // by the snapshot's id
	latest   string
	found    findings
}

// startHistory runs one beside a load, and ends with it. Its findings can be read after that.
func startHistory(l *load, session string, stream uint64) *history {
	h := &history{load: l, session: session, random: rand.New(rand.NewPCG(*seed, stream)), saved: map[string][]string{}, found: findings{}}
	l.tasks.Go(func() {
		for !l.ending.Load() {
			h.files = h.write(session, h.files)
			[]func(){h.snapshot, h.fork, h.restore}[h.random.IntN(3)]()
			h.steps.Add(1)
		}
		h.write(session, h.files)
	})
	return h
}

func (h *history) do(session string, action client.Action) *client.Result {
	h.requests++
	options := client.Options{Session: session, ID: "h" + strconv.Itoa(h.requests)}
	result := h.load.untilAvailable(func() *client.Result {
		r, _ := h.load.client.Do(h.load.ctx, action, options)
		return r
	})
	if result.Status != wire.StatusCompleted || result.ExitCode != 0 {
		h.found.add(failedStep, "%s/%s: %s, %q, %v", session, options.ID, result.Status, result.Stderr, result.Err())
	}
	return result
}

// write checks that a session has some files, each with its name in it, and adds one.
func (h *history) write(session string, files []string) []string {
	name := fmt.Sprint(session, "-", h.requests)
	result := h.do(session, client.Command(fmt.Sprintf("mkdir -p files; find files -type f -exec cat {} +; echo %[1]s > files/%[1]s", name)))
	h.found.checkFiles(name+" on "+result.Worker, strings.Fields(string(result.Stdout)), files)
	return append(slices.Clone(files), name)
}

func (h *history) snapshot() {
	if result := h.do(h.session, client.CreateSnapshot(wire.SnapshotOptions{})); result.Snapshot != nil {
		h.latest, h.saved[result.Snapshot.ID] = result.Snapshot.ID, h.files
	}
}

// fork uses the same name each time, so that a copy which a move has left of an earlier fork would show.
func (h *history) fork() {
	fork := h.session + "-fork"
	h.snapshot()
	if h.latest != "" {
		h.do(fork, client.StartFrom(h.latest))
		h.write(fork, h.write(fork, h.saved[h.latest]))
		h.do(fork, client.Destroy(client.DestroyOptions{}))
	}
}

func (h *history) restore() {
	if h.latest == "" {
		return
	}
	back := h.latest
	if result := h.do(h.session, client.Restore(back)); result.Snapshot != nil { // of what it has replaced
		h.latest, h.saved[result.Snapshot.ID], h.files = result.Snapshot.ID, h.files, h.saved[back]
	}
}

func (f findings) checkFiles(where string, got, want []string) {
	for _, name := range want {
		if !slices.Contains(got, name) {
			f.add(lostFile, "%s: %s", where, name)
		}
	}
	for _, name := range got {
		if !slices.Contains(want, name) {
			f.add(strayFile, "%s: %s", where, name)
		}
	}
}

func TestCheckerFindsALostAndAStrayFile(t *testing.T) {
	found := findings{}
	found.checkFiles("a", []string{"kept", "stray"}, []string{"kept", "lost"})
	if len(found[lostFile]) != 1 || len(found[strayFile]) != 1 {
		t.Errorf("want one of each, got%s", found)
	}
}
