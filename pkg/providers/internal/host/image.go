package host

import (
	"context"
	"encoding/json"
	"path/filepath"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// imageFile, in Place.Volume, holds its Image from the first time that a guest has started in it.
const imageFile = "image.json"

// firstStartTimeout is for a guest that may have to copy its image's /workspace to the volume.
const firstStartTimeout = 5 * time.Minute

// An ImageBackend can give a sandbox an image for its root.
type ImageBackend interface {
	// PrepareImage takes the place of Prepare. An Image with no Reference is new to the sandbox, and has to be pulled.
	PrepareImage(ctx context.Context, place Place, image Image, progress func(string), launch *Launch) (*Root, error)
	// RootIsCurrent reports whether PrepareImage would make such a root now.
	RootIsCurrent(*Root) bool
	// ImageSite and ExposedInImage take the place of Site and Exposed.
	ImageSite(writable bool) program.Site
	ExposedInImage(guest process.Identity) []string
	// RemoveVolume removes any volume, whoever owns its files, and lets go of its image.
	RemoveVolume(context.Context, Place) error
}

// An Image is the one that a sandbox was made with.
type Image struct {
	// Asked is how it was named, and Reference has the digest that this stood for.
	Asked     string `json:"asked"`
	Reference string `json:"reference"`
	// Tenant is whom it was pulled for. It is empty for a profile's own.
	Tenant string `json:"tenant,omitempty"`
}

// Scratch stands for the image of a sandbox whose root is all in a snapshot's layers.
const Scratch = "scratch"

func (i Image) shown() string {
	if i.Reference == Scratch {
		return ""
	}
	return i.Reference
}

// A Root describes that of a running guest with an image.
type Root struct {
	Image    Image `json:"image"`
	Writable bool  `json:"writable,omitempty"`
	// Masks are the hidden paths that it was to cover.
	Masks []string `json:"masks,omitempty"`

	isNew bool
}

func (r *Root) startTimeout() time.Duration {
	if r != nil && r.isNew {
		return firstStartTimeout
	}
	return startTimeout
}

// Image returns the zero Image if the sandbox has never run one.
func (p Place) Image() (image Image, err error) {
	err = load(filepath.Join(p.Volume, imageFile), &image)
	return image, err
}

// keepImage syncs for a writable root, since what jobs change there makes sense only over that image.
func (p Place) keepImage(root *Root) error {
	if root == nil || !root.isNew {
		return nil
	}
	path := filepath.Join(p.Volume, imageFile)
	if !root.Writable {
		return store(path, root.Image)
	}
	data, err := json.Marshal(root.Image)
	if err != nil {
		return err
	}
	return statedir.Write(path, data)
}

func (p Place) checkImage(ref providers.Ref) error {
	if ref.Image == "" || ref.Existing {
		return nil
	}
	kept, err := p.Image()
	if err == nil && kept.Reference != "" && ref.Image != kept.Reference && ref.Image != kept.Asked {
		return wire.Errorf(wire.CodeInvalidRequest, "the sandbox was made with the image %s, and cannot change to %s; use a new session", kept.Reference, ref.Image)
	}
	return err
}

// runsItsImage takes the root of the running guest.
func (p Place) runsItsImage(root *Root, ref providers.Ref) bool {
	kept, err := p.Image()
	if root == nil {
		return ref.Image == "" && kept.Reference == ""
	}
	return err == nil && kept == root.Image
}

// imageFor returns the sandbox's image, which has no Reference if it is new to it. The zero Image stands for the host's programs.
func (p *provider) imageFor(kept Image, ref providers.Ref) Image {
	switch {
	case kept.Reference != "":
		return kept
	case ref.Image != "":
		return Image{Asked: ref.Image, Tenant: ref.Caller.Tenant}
	case ref.Base != nil && len(ref.Base.Tree.Root) > 0:
		return Image{Asked: Scratch}
	}
	return Image{Asked: p.capabilities.DefaultImage}
}

// prepare returns a nil Root for a sandbox with the host's programs.
func (p *provider) prepare(ctx context.Context, place Place, ref providers.Ref, launch *Launch) (*Root, error) {
	kept, err := place.Image()
	if err != nil {
		return nil, err
	}
	image := p.imageFor(kept, ref)
	if image.Asked == "" {
		return nil, p.backend.Prepare(place, launch)
	}
	if p.images == nil {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "this provider cannot run an image")
	}
	root, err := p.images.PrepareImage(ctx, place, image, ref.Progress, launch)
	if err == nil {
		root.isNew = kept.Reference == ""
	}
	return root, err
}

func (p *provider) rootIsCurrent(root *Root) bool {
	if root == nil {
		return p.capabilities.DefaultImage == ""
	}
	return p.images != nil && p.images.RootIsCurrent(root)
}

func (p *provider) exposed(r *record) []string {
	if r.Root != nil && p.images != nil {
		return p.images.ExposedInImage(r.Guest)
	}
	return p.backend.Exposed(r.Guest)
}

func (p *provider) removeVolume(ctx context.Context, place Place) error {
	if p.images != nil {
		return p.images.RemoveVolume(ctx, place)
	}
	return archive.RemovePath(place.Volume)
}
