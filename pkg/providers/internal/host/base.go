package host

import (
	"context"
	"fmt"
	"os"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A BaseBackend can start a sandbox from snapshots. The sandbox is stopped while Fill or Hold runs.
type BaseBackend interface {
	// Serial returns the providers.Base.Serial that the volume was filled under.
	Serial(Place) (uint64, error)
	// Fill puts a volume with the files of ref.Base in the place of any that is there, whole or not at all.
	Fill(ctx context.Context, place Place, ref providers.Ref, image Image) error
	// Hold readies what an existing volume takes from ref.Base.
	Hold(ctx context.Context, place Place, ref providers.Ref, image Image) error
}

// isReplaced reports whether an Open is to give the sandbox its base's files.
func (p *provider) isReplaced(place Place, ref providers.Ref) (bool, error) {
	switch {
	case ref.Base == nil, ref.Existing:
		return false, nil
	case p.bases == nil:
		return false, wire.Errorf(wire.CodeCapabilityUnsupported, "this provider cannot start a sandbox from a snapshot")
	}
	serial, err := p.bases.Serial(place)
	return ref.Base.Serial > serial || !exists(place.Volume), err
}

// makeVolume makes what a stopped sandbox lacks, and returns its place as it then is.
func (p *provider) makeVolume(ctx context.Context, place Place, ref providers.Ref) (Place, error) {
	if ref.Base != nil {
		err := p.takeBase(ctx, place, ref)
		place = place.Refreshed()
		if err != nil {
			return place, err
		}
	}
	if err := place.make(); err != nil {
		return place, fmt.Errorf("make the volume: %w", err)
	}
	return place, nil
}

func (p *provider) takeBase(ctx context.Context, place Place, ref providers.Ref) error {
	// With this folder the sandbox is listed, so that what a crash leaves of it is swept away.
	if err := os.MkdirAll(place.Run, 0o700); err != nil {
		return err
	}
	replace, err := p.isReplaced(place, ref)
	if err != nil {
		return err
	}
	if replace {
		return p.bases.Fill(ctx, place, ref, p.imageFor(Image{}, ref))
	}
	kept, err := place.Image()
	if err != nil {
		return err
	}
	return p.bases.Hold(ctx, place, ref, p.imageFor(kept, ref))
}
