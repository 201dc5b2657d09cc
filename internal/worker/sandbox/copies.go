package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// copyGrace keeps the copy for a sandbox that is being opened, and that no record names yet.
const copyGrace = 24 * time.Hour

// Copies has a node's own copy of the record of each snapshot that its sandboxes use. NATS may go back
// to before that snapshot was made, and the sandbox, whose files are here, must still open.
type Copies struct {
	// Dir holds the files. Without one nothing is kept.
	Dir string
}

func copyName(place queue.Place, id string) string {
	return strings.Join([]string{place.Tenant, place.Agent, id}, ".")
}

// get asks the store, and falls back on the copy only if that has no such record.
func (c Copies) get(ctx context.Context, store Snapshots, place queue.Place, id string) (snapshot.Content, error) {
	stored, err := store.Get(ctx, place.Tenant, place.Agent, id)
	if err == nil {
		c.keep(copyName(place, id), stored.Content)
		return stored.Content, nil
	}
	if kept, ok := c.read(copyName(place, id)); ok && wire.CodeOf(err) == wire.CodeNotFound {
		return kept, nil
	}
	return snapshot.Content{}, err
}

func (c Copies) read(name string) (kept snapshot.Content, ok bool) {
	if c.Dir == "" {
		return kept, false
	}
	data, err := os.ReadFile(filepath.Join(c.Dir, name))
	ok = err == nil && wire.Unmarshal(data, &kept) == nil
	return kept, ok
}

// keep neither waits for the disk nor fails an open: the next open writes again a copy that is missing or torn.
func (c Copies) keep(name string, content snapshot.Content) {
	path := filepath.Join(c.Dir, name)
	if _, sound := c.read(name); sound {
		_ = os.Chtimes(path, time.Time{}, time.Now())
	} else if c.Dir != "" && os.MkdirAll(c.Dir, 0o700) == nil {
		_ = os.WriteFile(path, wire.Marshal(content), 0o600)
	}
}

// Prune removes the copies that have not been used of late, and that no sandbox in any of some sets of records needs.
func (c Copies) Prune(sets ...map[queue.Place]queue.Record) (err error) {
	needed := map[string]bool{}
	for _, records := range sets {
		for place, r := range records {
			for _, id := range r.Sandbox.Base().Snapshots() {
				needed[copyName(place, id)] = true
			}
		}
	}
	files, _ := os.ReadDir(c.Dir) // there is none before the first copy
	for _, file := range files {
		if info, gone := file.Info(); gone == nil && !needed[file.Name()] && time.Since(info.ModTime()) > copyGrace {
			err = errors.Join(err, os.Remove(filepath.Join(c.Dir, file.Name())))
		}
	}
	return err
}
