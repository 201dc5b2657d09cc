package queue

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Base is what a sandbox takes from snapshots. It is written into the record's Type, for the same reason as an Image.
type Base struct {
	// Snapshot is the id of the one that the sandbox's files lie on, if there is one.
	Snapshot string `json:"snapshot,omitempty"`
	// Serial rises each time that the files are replaced. See providers.Base.
	Serial uint64 `json:"serial,omitempty"`
	// Pending says that no sandbox has been opened under this Serial, so that the session's files are just the snapshot's.
	Pending bool    `json:"pending,omitempty"`
	Mounts  []Mount `json:"mounts,omitempty"`
	// Needs says which workers can start the sandbox while it is on no node.
	Needs Needs `json:"needs,omitzero"`
	// Origin is the snapshot that the session was made from. Restored is the id of the one that it was last restored to, and
	// Replaced that of the files which it had until then. These only tell its history, so they keep no snapshot from being collected.
	Origin   Source `json:"origin,omitzero"`
	Restored string `json:"restored,omitempty"`
	Replaced string `json:"replaced,omitempty"`
}

// Needs are what a sandbox's files ask of a worker that is to start from them.
type Needs struct {
	Architecture string `json:"architecture,omitempty"`
	WritableRoot bool   `json:"writable_root,omitempty"`
	// Image and ImageID are those of the profile, if the root lies on that and has no digest of it.
	Image   string `json:"image,omitempty"`
	ImageID string `json:"image_id,omitempty"`
}

// NeedsOf describes files that were made under a profile. root says that they include changes to a root, which lie on pinned.
func NeedsOf(architecture string, p *wire.Profile, root bool, pinned string) Needs {
	needs := Needs{Architecture: architecture, WritableRoot: root}
	if root && pinned == "" {
		needs.Image, needs.ImageID = p.Capabilities.DefaultImage, p.Capabilities.DefaultImageID
	}
	return needs
}

// A Source is a snapshot as a request named it, and the id that this stood for then.
type Source struct {
	Named string `json:"named"`
	ID    string `json:"id"`
}

// A Mount shows a snapshot's workspace at a path.
type Mount struct {
	Source
	Path string `json:"path"`
}

// IsZero reports whether the sandbox takes nothing from snapshots.
func (b Base) IsZero() bool { return b.Snapshot == "" && len(b.Mounts) == 0 }

// Snapshots returns the ids of those that the sandbox needs.
func (b Base) Snapshots() (ids []string) {
	if b.Snapshot != "" {
		ids = append(ids, b.Snapshot)
	}
	for _, m := range b.Mounts {
		ids = append(ids, m.ID)
	}
	return ids
}

// On returns the base under which a provider replaces the sandbox's files with a snapshot's.
// The serial is a time, so that it is above that of any volume which an earlier sandbox of the session has left.
func (b Base) On(snapshot string) Base {
	b.Snapshot, b.Serial = snapshot, max(uint64(time.Now().UnixMilli()), b.Serial+1) //nolint:gosec // the clock is past 1970
	b.Pending = true
	return b
}

const baseMark = " from "

// Base returns what the sandbox takes from snapshots. s may be nil.
func (s *SandboxRecord) Base() Base {
	if s == nil {
		return Base{}
	}
	_, base := s.splitBase()
	return base
}

// SetBase records what the sandbox takes from snapshots.
func (s *SandboxRecord) SetBase(base Base) {
	s.Type, _ = s.splitBase()
	if !base.IsZero() {
		encoded, _ := json.Marshal(base) //nolint:errchkjson // it has only strings and numbers
		s.Type += baseMark + string(encoded)
	}
}

// splitBase leaves whole a Type that it cannot read, which is then no provider's.
func (s *SandboxRecord) splitBase() (kind string, base Base) {
	kind, encoded, found := strings.Cut(s.Type, baseMark+"{")
	if !found || json.Unmarshal([]byte("{"+encoded), &base) != nil {
		return s.Type, Base{}
	}
	return kind, base
}

// Unplaced reports whether the sandbox is only a record, with all its files in its Base: a fork
// that has not started, or a session that has been moved. No provider has anything of it. s may be nil.
func (s *SandboxRecord) Unplaced() bool {
	return s != nil && s.Handle == "" && s.Node == "" && s.Boot == "" && s.Base().Snapshot != ""
}
