package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A FirstOpen notes that a node is filling a volume from a snapshot, and that no job has run there. Until the record
// names that volume, the session can start on any other node, so the note is all that tells a sweep to destroy it.
type FirstOpen struct {
	Place queue.Place `msgpack:"place"`
	// Alias is the scope that the provider knows the volume by.
	Alias wire.Digest `msgpack:"alias"`
}

// FirstOpens has a file for each. Whoever adds or removes one must hold its scope's lock.
type FirstOpens struct {
	// Dir holds the files. Without one nothing is noted.
	Dir string
}

func (f FirstOpens) path(open FirstOpen) string { return filepath.Join(f.Dir, open.Alias.String()) }

// add does not wait for the disk, so a host's crash can lose the note and leave the volume.
func (f FirstOpens) add(open FirstOpen) error {
	if f.Dir == "" {
		return nil
	}
	return errors.Join(os.MkdirAll(f.Dir, 0o700), os.WriteFile(f.path(open), wire.Marshal(open), 0o600))
}

// Remove is for a volume that a record names, or that is gone. There need be no note.
func (f FirstOpens) Remove(open FirstOpen) error {
	if f.Dir == "" {
		return nil
	}
	if err := os.Remove(f.path(open)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// All leaves out a note that it cannot read.
func (f FirstOpens) All() (all []FirstOpen) {
	files, _ := os.ReadDir(f.Dir) // there is none before the first note
	for _, file := range files {
		var open FirstOpen
		if data, err := os.ReadFile(filepath.Join(f.Dir, file.Name())); err == nil && wire.Unmarshal(data, &open) == nil {
			all = append(all, open)
		}
	}
	return all
}
