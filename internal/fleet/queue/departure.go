package queue

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Departure is what a node remembers of a sandbox that has moved away. It is written before the record
// that says so. It sees the old copy destroyed, and then shows up a record that goes back to before the move.
type Departure struct {
	// Moved has the Profile, Type, Alias and Created of the sandbox as it left.
	Moved *SandboxRecord `msgpack:"moved"`
	// Copy is the handle of what it left behind, until that has been destroyed.
	Copy string `msgpack:"copy,omitempty"`
	// Done says that the record is known to have been written. Without it, the node may have died just before.
	Done bool `msgpack:"done,omitempty"`
}

// Follows reports whether a record's sandbox is the one that left, as it was before. s may be nil.
func (d Departure) Follows(s *SandboxRecord) bool {
	return d.Moved != nil && s != nil && s.Created == d.Moved.Created && s.Base().Serial < d.Moved.Base().Serial
}

// Outdated reports whether the departure is complete, and too old for any back-up to matter.
func (d Departure) Outdated() bool {
	return d.Copy == "" && time.Since(time.UnixMilli(int64(d.Moved.Base().Serial))) > abandonedAge //nolint:gosec // a serial is a time
}

// Departures has a file for each, in the folder of the node's Memory. Calls for one session must not overlap.
type Departures struct{ memory *Memory }

const departurePrefix = "moved"

func (ds Departures) path(place Place) string {
	return filepath.Join(ds.memory.Dir, place.subject(departurePrefix))
}

// Places lists the sessions that have one.
func (ds Departures) Places() map[Place]bool { return ds.memory.places(departurePrefix) }

// Read returns one without Moved if the session has none.
func (ds Departures) Read(place Place) (d Departure, err error) {
	if ds.memory.Dir == "" {
		return d, nil
	}
	data, err := os.ReadFile(ds.path(place))
	if errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	if err == nil {
		err = wire.Unmarshal(data, &d)
	}
	if err != nil {
		return Departure{}, fmt.Errorf("read %s, which tells of a session that has moved: %w", ds.path(place), err)
	}
	return d, nil
}

// Write returns once the departure is on the disk.
func (ds Departures) Write(place Place, d Departure) error {
	return statedir.Write(ds.path(place), wire.Marshal(d))
}

// Remove is for a move that did not happen, or is Outdated.
func (ds Departures) Remove(place Place) error { return statedir.Remove(ds.path(place)) }

// begin notes that a sandbox is about to become moved, unless that is known already.
func (ds Departures) begin(place Place, old, moved *SandboxRecord) error {
	if known, err := ds.Read(place); err != nil || known.Moved != nil && known.Moved.Type == moved.Type {
		return err
	}
	left := &SandboxRecord{Profile: moved.Profile, Type: moved.Type, Alias: moved.Alias, Created: moved.Created}
	return ds.Write(place, Departure{Moved: left, Copy: old.Handle})
}
