package container

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// KeySerial is the label or annotation that holds the Base.Serial under which a volume was filled.
const KeySerial = "sandyard.dev/serial"

// CheckBase refuses a base, which may be nil, of which a sandbox would lack a part.
func CheckBase(base *providers.Base, writableRoot bool) error {
	switch {
	case base == nil:
	case len(base.Mounts) > 0:
		return wire.Errorf(wire.CodeCapabilityUnsupported, "this back end cannot mount a snapshot; start the session from it instead")
	case len(base.Tree.Root) > 0 && !writableRoot:
		return wire.Errorf(wire.CodeCapabilityUnsupported, "the snapshot has changes to a writable root, which this profile does not give")
	}
	return nil
}

// NeedsFill reports whether a volume's files must give way to a base, which may be nil.
func NeedsFill(base *providers.Base, filled bool, serial uint64) bool {
	return base != nil && (base.Serial > serial || !filled && len(base.Tree.Volume)+len(base.Tree.Root) > 0)
}

// ImageOf returns what a base, which may be nil, says of jobs in place of their image, or nil.
func ImageOf(base *providers.Base) *guest.Image {
	if base == nil || base.Config == nil {
		return nil
	}
	return &guest.Image{Env: base.Config.Env, Dir: base.Config.WorkingDir, User: cmp.Or(base.Config.User, "root")}
}

// Fill replaces a volume's files with a base's, once every layer has arrived whole. No job may be running. limit is a LayerLimit.
func Fill(ctx context.Context, v *client.Volume, base *providers.Base, limit int64) error {
	for i, layer := range slices.Concat(base.Tree.Volume, base.Tree.Root) {
		if err := stage(ctx, v, base.Layers, layer, i >= len(base.Tree.Volume), limit); err != nil {
			return err
		}
	}
	return v.Replace(base.Tree, base.Serial)
}

func stage(ctx context.Context, v *client.Volume, layers providers.LayerReader, layer wire.Layer, root bool, limit int64) error {
	blob, err := layers.Open(ctx, layer)
	if err != nil {
		return err
	}
	defer blob.Close()
	tar, err := changes.OpenBlob(blob, digest.Digest(layer.DiffID.String()), changes.Limits{Bytes: limit})
	if err == nil {
		err = v.Stage(root, tar)
	}
	switch {
	case errors.Is(err, changes.ErrTooLarge):
		return wire.Errorf(wire.CodeTooLarge, "the snapshot is too large for this profile's disk: %v", err)
	case errors.Is(err, changes.ErrDigest), errors.Is(err, changes.ErrInvalid):
		return wire.Errorf(wire.CodeInternal, "the snapshot's layer %s is damaged: %v", layer.Digest, err)
	}
	return err
}
