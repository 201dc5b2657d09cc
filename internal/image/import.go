package image

import (
	"context"
	"io"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxArchiveBytes bounds an archive that was compressed as a whole, once it is no longer.
	maxArchiveBytes = 4 << 30
	// claimTimeout is how long a registry gets to confirm an archive's base.
	claimTimeout = 30 * time.Second
)

// An Import says where an archive's layers go.
type Import struct {
	// Add stores a plain tar.
	Add func(context.Context, io.Reader) (wire.Layer, error)
	// Permits reports whether the importer may use an image. No other registry is asked.
	Permits func(reference string) bool
}

// Import reads an export, an OCI image layout or the output of docker save, which nobody vouches for.
//
// The base that an export names is only a claim. It stands if it is permitted, and its registry has the same
// layers. Otherwise the archive's copy becomes part of Tree.Root, as all of an ordinary image does.
func (a Archives) Import(ctx context.Context, archive io.Reader, to Import) (Snapshot, error) {
	spool, err := a.spool()
	if err != nil {
		return Snapshot{}, err
	}
	defer spool.Close()
	files, err := receive(spool, archive)
	if err != nil {
		return Snapshot{}, err
	}
	described, names, err := files.image(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{Architecture: runtime.GOARCH, Config: new(wire.ImageConfig(described.settings))}
	if err := s.Config.Validate(); err != nil {
		return Snapshot{}, err
	}
	root, volume := described.parts()
	s.Chosen = described.annotations[chosenAnnotation] != "false"
	s.Image, s.Named = a.confirmBase(ctx, described, root, to.Permits)
	if s.Image == "" && (s.Chosen || root < volume) { // otherwise any profile's image will do
		root = 0
	}
	if s.Image == "" {
		s.Chosen = false
		if root == volume {
			s.Config = nil
		}
	}
	left := changes.DefaultLimits
	for i := root; i < len(names); i++ {
		stack, change := &s.Tree.Root, rewriting(unchanged)
		if i >= volume {
			stack, change = &s.Tree.Volume, imageToVolume
		} else if i == 0 && s.Image == "" {
			change = overAnything()
		}
		blob, err := files.open(names[i])
		if err != nil {
			return Snapshot{}, err
		}
		plain := piped(func(w io.Writer) error {
			return layerError(i, rewrite(ctx, w, blob, described.diffIDs[i], &left, change))
		})
		layer, err := to.Add(ctx, plain)
		plain.Close()
		if err != nil {
			return Snapshot{}, err
		}
		*stack = append(*stack, layer)
	}
	return s, nil
}

// receive stores an archive, since the files that describe it may come last.
func receive(spool *os.File, archive io.Reader) (*layout, error) {
	plain, err := changes.Decompress(archive)
	var size int64
	if err == nil {
		size, err = io.Copy(spool, io.LimitReader(plain, maxArchiveBytes+1))
	}
	switch {
	case err != nil && (wire.CodeOf(err) != "" || isLocal(err)):
		return nil, err
	case err != nil:
		return nil, invalid("it cannot be read: %.200v", err)
	case size > maxArchiveBytes:
		return nil, tooLarge("it decompresses to more than the limit of %d GiB", maxArchiveBytes>>30)
	}
	return readLayout(spool, size)
}

// parts returns where the root's layers start, after the base's, and where the volume's do.
func (d *description) parts() (root, volume int) {
	for root < len(d.blobs) && d.blobs[root].Annotations[partAnnotation] == basePart {
		root++
	}
	for volume = len(d.blobs); volume > root && d.blobs[volume-1].Annotations[partAnnotation] == volumePart; {
		volume--
	}
	return root, volume
}

// overAnything has a whole image's bottom layer hide the image that a profile may put beneath it.
func overAnything() rewriting {
	first := true
	return func(e changes.Entry) []changes.Entry {
		if !first || e.Path == "." && e.Kind == changes.Opaque {
			first = false
			return unchanged(e)
		}
		first = false
		return []changes.Entry{{Kind: changes.Opaque, Path: "."}, e}
	}
}

// confirmBase returns the base that an export claims, if that stands. A tag stands only while it means that image.
func (a Archives) confirmBase(ctx context.Context, d *description, layers int, permits func(string) bool) (pinned, named string) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	claim := d.annotations[oci.AnnotationBaseImageName]
	for _, named := range []string{d.annotations[namedAnnotation], claim} {
		if named == "" || !permits(named) {
			continue
		}
		_, pinned, base, err := a.lookUp(ctx, named)
		if err == nil && pinned == claim && slices.Equal(base.diffIDs, d.diffIDs[:layers]) {
			return pinned, named
		}
	}
	return "", ""
}

// lookUp asks an image's registry what it is.
func (a Archives) lookUp(ctx context.Context, image string) (from repository, pinned string, _ *description, err error) {
	name, err := reference.ParseDockerRef(image)
	if err != nil {
		return from, "", nil, invalid("%.300q is not an image's reference: %.100v", image, err)
	}
	from = (&registries{client: newClient(a.AuthFile), mirrors: a.Mirrors}).repository(name)
	var at digest.Digest
	if digested, ok := name.(reference.Digested); ok {
		at = digested.Digest()
	} else if at, err = from.resolve(ctx, name.(reference.Tagged).Tag()); err != nil {
		return from, "", nil, err
	}
	described, err := describe(ctx, from, at)
	return from, name.Name() + "@" + at.String(), described, err
}
