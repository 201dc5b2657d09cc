// Package snapshot keeps snapshots: their signed records, their names, and their layers in a blob store.
// docs/transport.md says why its writes come in the order that they do.
package snapshot

import (
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Owner is one user of one agent. User is empty for the agent itself.
type Owner struct {
	Tenant string `msgpack:"tenant"`
	Agent  string `msgpack:"agent"`
	User   string `msgpack:"user,omitempty"`
}

// A Draft says what snapshot to make.
type Draft struct {
	Owner
	// ID comes from wire.SnapshotID.
	ID string
	// Profile and Session say where it is made.
	Profile, Session string
	Options          wire.SnapshotOptions
	// Hidden makes one that only a session's record can name, for a move. No quota refuses it or counts it.
	Hidden bool
}

// Content is what a snapshot holds.
type Content struct {
	Tree   wire.Tree         `msgpack:"tree"`
	Config *wire.ImageConfig `msgpack:"config,omitempty"`
	// Image is the one beneath it, with its digest. ImageNamed is how that was asked for.
	Image      string `msgpack:"image,omitempty"`
	ImageNamed string `msgpack:"image_named,omitempty"`
	// ImageChosen says that a request named it, and not the profile.
	ImageChosen bool `msgpack:"image_chosen,omitempty"`
	// Provider is the type of the back end that it was made on.
	Provider     string `msgpack:"provider,omitempty"`
	Architecture string `msgpack:"architecture,omitempty"`
	// Network is the digest of the hosts that its session was narrowed to, if it was.
	Network *wire.Digest `msgpack:"network,omitempty"`
}

// Layers returns those of both stacks.
func (c Content) Layers() []wire.Layer { return slices.Concat(c.Tree.Volume, c.Tree.Root) }

// A Record is what the fleet knows of a snapshot.
type Record struct {
	Owner   `msgpack:"owner,noinline"`
	Content `msgpack:"content,noinline"`

	ID string `msgpack:"id"`
	// Name is the one that it was given. A look-up leaves it out once it has passed to another.
	Name    string       `msgpack:"name,omitempty"`
	Shared  bool         `msgpack:"shared,omitempty"`
	Step    bool         `msgpack:"step,omitempty"`
	Profile string       `msgpack:"profile,omitempty"`
	Session string       `msgpack:"session,omitempty"`
	Created wire.Instant `msgpack:"created"`
	Expires wire.Instant `msgpack:"expires,omitempty"`
	// Added is the size of the layers that it was the first to store.
	Added int64 `msgpack:"added,omitempty"`

	// Upload names the attempt that is making it. While that is set it is no snapshot yet, and only keeps Pinned from being collected.
	Upload string       `msgpack:"upload,omitempty"`
	Pinned []wire.Layer `msgpack:"pinned,omitempty"`
	// Hidden says that no user can find it, and Held that a session still needed it when a collector last looked.
	Hidden bool `msgpack:"hidden,omitempty"`
	Held   bool `msgpack:"held,omitempty"`
	// Exempt keeps it out of the quota, so that an operator's move cannot leave a tenant without room.
	Exempt bool `msgpack:"exempt,omitempty"`
	// Changed starts the grace period of an upload or a hidden record.
	Changed wire.Instant `msgpack:"changed"`
}

// Info returns what an agent is told.
func (r *Record) Info() wire.SnapshotInfo {
	info := wire.SnapshotInfo{
		ID: r.ID, Name: r.Name, User: r.User, Shared: r.Shared, Step: r.Step, Profile: r.Profile, Session: r.Session,
		Created: r.Created, Expires: r.Expires, Image: r.Image, ImageNamed: r.ImageNamed, Config: r.Config,
		HasRoot: len(r.Tree.Root) > 0, Added: r.Added,
	}
	for _, layer := range r.Layers() {
		info.Bytes += layer.Size
	}
	return info
}

// needs returns the layers that must be kept for it.
func (r *Record) needs() []wire.Layer { return append(r.Layers(), r.Pinned...) }

// listed reports whether it is whole and has not been hidden. r may be nil.
func (r *Record) listed() bool { return r != nil && r.Upload == "" && !r.Hidden }

// visible reports whether its users can find it. r may be nil.
func (r *Record) visible(now wire.Instant) bool {
	return r.listed() && (r.Expires == 0 || now < r.Expires)
}

// hidden returns a copy that no user can find.
func (r *Record) hidden(now wire.Instant) *Record {
	hidden := *r
	hidden.Hidden, hidden.Changed = true, now
	return &hidden
}
