package providers

import (
	"context"
	"io"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Snapshotter is a Provider that can make a value of a sandbox's files, and that heeds Ref.Base.
type Snapshotter interface {
	// Capture stores a sandbox's files as they are at one instant. What runs there is paused
	// meanwhile, and then goes on. It may be called while the sandbox is open or stopped.
	Capture(ctx context.Context, ref Ref, store LayerWriter) (Captured, error)
}

// ErrNeedsStop is what Capture returns for a sandbox that it can read only once that has been stopped.
var ErrNeedsStop = wire.Errorf(wire.CodeCapabilityUnsupported, "the sandbox's guest is too old for snapshots; try again once it has been stopped, by its idle timeout or by a pause")

// Captured is what a sandbox held.
type Captured struct {
	Tree wire.Tree
	// Config is set if the sandbox has an image.
	Config *wire.ImageConfig
	// Immovable says why only this sandbox could start from these files, or is nil. A move then leaves the session where it is.
	Immovable error
}

// A LayerWriter takes the layers of one snapshot.
type LayerWriter interface {
	// Add compresses and stores a plain tar of changes.
	Add(ctx context.Context, tar io.Reader) (wire.Layer, error)
	// Reuse keeps earlier layers for this snapshot too. It reports false if one of them is gone.
	Reuse(ctx context.Context, layers []wire.Layer) (bool, error)
}

// A LayerReader opens the layers of one tenant.
type LayerReader interface {
	// Open returns a layer's blob. A Read fails in place of io.EOF if the blob does not match its digest.
	Open(ctx context.Context, layer wire.Layer) (io.ReadCloser, error)
}

// A Base is what a session takes from snapshots.
type Base struct {
	// Serial rises each time that the session's files are replaced, by a restore or a move. A volume
	// keeps the Serial that it was filled under, or zero. If Open is given a higher one, it replaces
	// the volume's files with Tree, whole or not at all. Otherwise they stay as they are.
	Serial uint64
	Tree   wire.Tree
	// Fork says that Tree is what the session was made from, and not its own files, restored or moved. Many may start from it.
	Fork bool
	// Config, if set, takes the place of the image's own.
	Config *wire.ImageConfig
	Mounts []Mount

	// Layers has those of Tree and Mounts. A provider's cache of them must keep each Tenant's apart.
	Layers LayerReader
	Tenant string
}

// A Mount shows the workspace of a stack of volume layers at Path, read-only.
type Mount struct {
	Path   string
	Volume []wire.Layer
}
