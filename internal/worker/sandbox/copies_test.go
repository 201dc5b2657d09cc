package sandbox

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
)

func TestCopies_PruneKeepsTheNeededAndTheRecent(t *testing.T) {
	t.Parallel()
	copies, place, box := Copies{Dir: t.TempDir()}, queue.Place{Tenant: "acme", Agent: "ada"}, &queue.SandboxRecord{}
	box.SetBase(queue.Base{Snapshot: "base", Mounts: []queue.Mount{{Source: queue.Source{ID: "mounted"}}}})
	stays := map[string]bool{"base": true, "mounted": true, "reused": true, "unused": false}
	for id := range stays {
		copies.keep(copyName(place, id), snapshot.Content{})
		if err := os.Chtimes(filepath.Join(copies.Dir, copyName(place, id)), time.Time{}, time.Now().Add(-2*copyGrace)); err != nil {
			t.Fatal(err)
		}
	}
	copies.keep(copyName(place, "reused"), snapshot.Content{})
	if err := copies.Prune(nil, map[queue.Place]queue.Record{place: {Sandbox: box}}); err != nil {
		t.Fatal(err)
	}
	for id, want := range stays {
		if _, kept := copies.read(copyName(place, id)); kept != want {
			t.Errorf("the copy %q is kept: %t, want %t", id, kept, want)
		}
	}
}
