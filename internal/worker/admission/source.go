package admission

import (
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Source is what a sandbox is to be made from. The zero Source leaves that to the profile.
type Source struct {
	// Image is a normalised reference, and Snapshot an id or a name. At most one is set.
	Image, Snapshot string
	Mounts          []wire.Mount
}

// IsZero reports whether s names nothing.
func (s Source) IsZero() bool { return s.Image == "" && s.Snapshot == "" && len(s.Mounts) == 0 }

// Source returns what the request names for its session's sandbox.
func (r *Request) Source() Source {
	if r.Body == nil || !r.Body.Op.MakesSandbox() {
		return Source{}
	}
	source := Source{Snapshot: r.Body.Snapshot, Mounts: r.Body.Mounts}
	if r.Body.Image != "" {
		source.Image, _ = guard.NormaliseImage(r.Body.Image) // one that has none is refused
	}
	return source
}
