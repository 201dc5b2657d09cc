package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/docker/api/types/image"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// resolveTimeout is for a registry to name a digest, and pullTimeout for all of a session's image.
	resolveTimeout = time.Minute
	pullTimeout    = time.Hour
	// emptyImage has no files. The worker makes it.
	emptyImage = "sandyard-empty"
)

// A root is the image that a sandbox runs in.
type root struct {
	image.InspectResponse
	// pinned is the name and digest of a session's own image, and empty for the profile's.
	pinned string
}

// ensureRoot pulls a sandbox's image if the engine lacks it.
func (p *provider) ensureRoot(ctx context.Context, b box, ref providers.Ref) (root, error) {
	if ref.Image == "" {
		from, err := p.ensureImage(ctx, ref.Progress)
		return root{InspectResponse: from}, err
	}
	// Only a sandbox that has had the image may take it from the engine without the registry's word.
	if v, err := p.engine.VolumeInspect(ctx, b.name); err == nil && p.owns(v.Labels) && v.Labels[container.KeyImage] == ref.Image {
		if from, err := p.engine.ImageInspect(ctx, container.Source(p.settings, ref.Image)); err == nil {
			return root{from, ref.Image}, nil
		}
	}
	from, err := p.fetch(ctx, ref.Image, ref.Progress)
	switch {
	case ctx.Err() != nil:
		return root{}, ctx.Err()
	case err != nil:
		return root{}, container.PullError(ref.Image, err.Error(), "images.auth_file")
	case from.Os != "linux" || from.Architecture != p.architecture:
		return root{}, wire.Errorf(wire.CodeCapabilityUnsupported, "the image %s is built for %.20s/%.20s, and the engine runs linux/%s", ref.Image, from.Os, from.Architecture, p.architecture)
	}
	return from, nil
}

// fetch always asks the registry, since the engine may have the image through someone else's login,
// and its pull of a digest that it has may ask nobody. It pulls by digest, and so moves no tag of the engine's.
func (p *provider) fetch(ctx context.Context, name string, progress func(string)) (root, error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	source := container.Source(p.settings, name)
	auth, err := p.sessionAuth(source)
	if err != nil {
		return root{}, err
	}
	resolving, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	found, err := p.engine.DistributionInspect(resolving, source, auth)
	if err != nil {
		return root{}, err
	}
	from := root{pinned: name}
	if !container.IsPinned(name) {
		from.pinned = container.Repository(name) + "@" + found.Descriptor.Digest.String()
	}
	source = container.Source(p.settings, from.pinned)
	if from.InspectResponse, err = p.engine.ImageInspect(ctx, source); !errdefs.IsNotFound(err) {
		return from, err
	}
	if err := p.pull(ctx, name, source, auth, progress); err != nil {
		return root{}, err
	}
	from.InspectResponse, err = p.engine.ImageInspect(ctx, source)
	return from, err
}

// errAuthFile stands for every failure to get a login, since those errors may quote one.
var errAuthFile = errors.New("the worker cannot read images.auth_file, or the credential helper that it names has failed")

// sessionAuth never uses what `docker login` has stored, which the operator has not offered to requests.
func (p *provider) sessionAuth(source string) (string, error) {
	path := p.settings.Images.AuthFile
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

// helperImage returns the image of the containers that fill, measure and erase a sandbox's volume.
// Those are root's, so it is never one that a request chose.
func (p *provider) helperImage(ctx context.Context, b box) (id string, err error) {
	v, err := p.engine.VolumeInspect(ctx, b.name)
	if err == nil && v.Labels[container.KeyImage] != "" { // the profile's own image need not exist
		return p.ensureEmptyImage(ctx)
	}
	from, err := p.ensureImage(ctx, nil)
	return from.ID, err
}

func (p *provider) ensureEmptyImage(ctx context.Context) (id string, err error) {
	p.importing.Lock()
	defer p.importing.Unlock()
	found, err := p.engine.ImageInspect(ctx, emptyImage)
	if !errdefs.IsNotFound(err) {
		return found.ID, err
	}
	emptyTar := bytes.NewReader(make([]byte, 1024))
	events, err := p.engine.ImageImport(ctx, image.ImportSource{Source: emptyTar, SourceName: "-"}, emptyImage, image.ImportOptions{})
	if err != nil {
		return "", fmt.Errorf("make the image %s: %w", emptyImage, err)
	}
	defer events.Close()
	_, _ = io.Copy(io.Discard, events) // a failure leaves no image
	found, err = p.engine.ImageInspect(ctx, emptyImage)
	return found.ID, err
}
