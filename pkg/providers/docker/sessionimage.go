package docker

import (
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/docker/api/types/image"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// resolveTimeout is for a registry to name a digest, and pullTimeout for all of a session's image.
	resolveTimeout = time.Minute
	pullTimeout    = time.Hour
)

// A root is the image that a sandbox runs in.
type root struct {
	image.InspectResponse
	// pinned is the name and digest of a session's own image, and empty for the profile's.
	pinned string
	// jobs is what the image says of its jobs. It is set only if the root is writable, and then the response holds only the ID.
	jobs *guest.Image
	// stores is set only if the root is read-only, and the sandbox has roots to trust.
	stores imageStores
}

// ensureRoot pulls a sandbox's image if the engine lacks it.
func (s *imageSource) ensureRoot(ctx context.Context, b box, ref providers.Ref) (root, error) {
	if ref.Image == "" {
		from, err := s.ensureImage(ctx, ref.Progress)
		return root{InspectResponse: from}, err
	}
	// Only a sandbox that has had the image may take it from the engine without the registry's word.
	if v, err := s.engine.VolumeInspect(ctx, b.name); err == nil && b.owns(v.Labels) && v.Labels[container.KeyImage] == ref.Image {
		if from, err := s.engine.ImageInspect(ctx, container.Source(s.settings, ref.Image)); err == nil {
			return root{InspectResponse: from, pinned: ref.Image}, nil
		}
	}
	from, err := s.fetch(ctx, ref.Image, ref.Progress)
	switch {
	case ctx.Err() != nil:
		return root{}, ctx.Err()
	case err != nil:
		return root{}, container.PullError(ref.Image, err.Error(), "images.auth_file")
	case from.Os != "linux" || from.Architecture != s.architecture:
		return root{}, wire.Errorf(wire.CodeCapabilityUnsupported, "the image %s is built for %.20s/%.20s, and the engine runs linux/%s", ref.Image, from.Os, from.Architecture, s.architecture)
	}
	return from, nil
}

// fetch always asks the registry, since the engine may have the image through someone else's login,
// and its pull of a digest that it has may ask nobody. It pulls by digest, and so moves no tag of the engine's.
func (s *imageSource) fetch(ctx context.Context, name string, progress func(string)) (root, error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	source := container.Source(s.settings, name)
	auth, err := s.sessionAuth(source)
	if err != nil {
		return root{}, err
	}
	resolving, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	found, err := s.engine.DistributionInspect(resolving, source, auth)
	if err != nil {
		return root{}, err
	}
	from := root{pinned: name}
	if !container.IsPinned(name) {
		from.pinned = container.Repository(name) + "@" + found.Descriptor.Digest.String()
	}
	source = container.Source(s.settings, from.pinned)
	if from.InspectResponse, err = s.engine.ImageInspect(ctx, source); !errdefs.IsNotFound(err) {
		return from, err
	}
	if err := s.pull(ctx, name, source, auth, progress); err != nil {
		return root{}, err
	}
	from.InspectResponse, err = s.engine.ImageInspect(ctx, source)
	return from, err
}

// errAuthFile stands for every failure to get a login, since those errors may quote one.
var errAuthFile = errors.New("the worker cannot read images.auth_file, or the credential helper that it names has failed")

// sessionAuth never uses what `docker login` has stored, which the operator has not offered to requests.
func (s *imageSource) sessionAuth(source string) (string, error) {
	path := s.settings.Images.AuthFile
	if path == "" {
		return "", nil
	}
	logins := configfile.New(path)
	data, err := os.ReadFile(path)
	if err != nil || logins.LoadFromReader(bytes.NewReader(data)) != nil {
		return "", errAuthFile
	}
	auth, err := registryAuth(logins, source)
	if err != nil {
		return "", errAuthFile
	}
	return auth, nil
}
