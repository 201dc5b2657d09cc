package queue

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Memory is what a node knows, apart from NATS, of the sandboxes that only it can reach. No signature shows
// that a record has been deleted, or has gone back with a server's disk. It has one file for each sandbox.
type Memory struct {
	// Dir holds the files. Without one the node remembers nothing. It must be set before the node runs.
	Dir string

	node string
	log  zerolog.Logger
}

const memoryPrefix = "session"

func (m *Memory) path(place Place) string { return filepath.Join(m.Dir, place.subject(memoryPrefix)) }

// Covers reports whether a sandbox is of the kind that the node remembers. s may be nil.
func (m *Memory) Covers(s *SandboxRecord) bool {
	return m.Dir != "" && s != nil && s.Node == m.node && s.Mode != wire.PerCall && !s.Attached
}

// Places lists the sessions that it has a file for.
func (m *Memory) Places() map[Place]bool { return m.places(memoryPrefix) }

func (m *Memory) places(prefix string) map[Place]bool {
	files, _ := os.ReadDir(m.Dir) // there is none before the first sandbox
	places := map[Place]bool{}
	for _, file := range files {
		if place, ok := parsePlace(file.Name(), prefix); ok {
			places[place] = true
		}
	}
	return places
}

// Recall returns the Sandbox and LostBefore of a session's record, or an empty one.
func (m *Memory) Recall(place Place) (kept Record, err error) {
	if m.Dir == "" {
		return Record{}, nil
	}
	data, err := os.ReadFile(m.path(place))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Record{}, nil
	case err != nil:
		return Record{}, fmt.Errorf("read what the node remembers of a session: %w", err)
	case wire.Unmarshal(data, &kept) != nil || !m.Covers(kept.Sandbox): // it is damaged, or from a copied state directory
		return Record{}, nil
	}
	return kept, nil
}

// remember returns what the file holds afterwards. A failure is only logged, so that a full disk can still be cleared.
func (m *Memory) remember(place Place, kept, r Record) Record {
	if !m.Covers(r.Sandbox) || r.Sandbox.Equal(kept.Sandbox) {
		return kept
	}
	next := Record{Sandbox: r.Sandbox, LostBefore: r.LostBefore}
	if err := m.write(place, wire.Marshal(next), kept.Sandbox == nil); err != nil {
		m.log.Warn().Err(err).Stringer("scope", place.Scope).Msg("could not save what the node remembers of a session")
		return kept
	}
	return next
}

// write spares a new session the wait for the disk. A host's crash can then lose that first file, and the session's next use writes it again.
func (m *Memory) write(place Place, data []byte, first bool) error {
	if !first {
		return statedir.Write(m.path(place), data)
	}
	return errors.Join(os.MkdirAll(m.Dir, 0o700), os.WriteFile(m.path(place), data, 0o600))
}

// Forget is for a session whose sandbox is gone.
func (m *Memory) Forget(place Place) error {
	if m.Dir == "" {
		return nil
	}
	if err := statedir.Remove(m.path(place)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
