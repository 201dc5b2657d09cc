package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// The limits on an archive's own entries.
const (
	maxArchiveEntries   = 10_000
	maxArchiveNameBytes = 1024
)

// A layout reads the files of an image's archive in place.
type layout struct {
	files map[string]*io.SectionReader
	// links are how docker save writes a layer that an image has twice.
	links map[string]string
}

func readLayout(file *os.File, size int64) (*layout, error) {
	l := &layout{files: map[string]*io.SectionReader{}, links: map[string]string{}}
	whole := io.NewSectionReader(file, 0, size)
	in := tar.NewReader(whole)
	for range maxArchiveEntries + 1 {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return l, nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // a name is only a key here
			return nil, invalid("it is not a whole tar: %.200v", err)
		}
		if max(len(h.Name), len(h.Linkname)) > maxArchiveNameBytes {
			return nil, tooLarge("it has a name of more than %d bytes", maxArchiveNameBytes)
		}
		name := path.Join("/", h.Name)
		offset, _ := whole.Seek(0, io.SeekCurrent) // it only does sums
		switch h.Typeflag {
		case tar.TypeReg:
			l.files[name] = io.NewSectionReader(whole, offset, h.Size)
		case tar.TypeSymlink:
			l.links[name] = path.Join(path.Dir(name), h.Linkname)
		case tar.TypeLink:
			l.links[name] = path.Join("/", h.Linkname)
		}
	}
	return nil, tooLarge("it has more than %d entries", maxArchiveEntries)
}

func (l *layout) open(name string) (*io.SectionReader, error) {
	key := path.Join("/", name)
	file := cmp.Or(l.files[key], l.files[l.links[key]])
	if file == nil {
		return nil, invalid("it lacks the file %.200q", name)
	}
	return io.NewSectionReader(file, 0, file.Size()), nil
}

func (l *layout) has(name string) bool {
	_, err := l.open(name)
	return err == nil
}

// document reads a file of JSON, into value unless that is nil.
func (l *layout) document(name string, value any) ([]byte, error) {
	file, err := l.open(name)
	if err != nil {
		return nil, err
	}
	if file.Size() > maxDocumentBytes {
		return nil, tooLarge("its file %.200q is larger than the limit of %d MiB", name, maxDocumentBytes>>20)
	}
	data, err := io.ReadAll(file)
	if err != nil || value == nil {
		return data, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), value); err != nil {
		return nil, invalid("its file %.200q cannot be read: %.200v", name, err)
	}
	return data, nil
}

func (l *layout) manifest(_ context.Context, want digest.Digest) (mediaType string, data []byte, err error) {
	var kind struct {
		MediaType string
		Manifests []struct{}
	}
	if data, err = l.document(blobPath(want), &kind); err != nil {
		return "", nil, err
	}
	switch {
	case want.Algorithm().FromBytes(data) != want:
		return "", nil, invalid("its manifest does not match its digest, %s", want)
	case kind.Manifests != nil:
		return cmp.Or(kind.MediaType, oci.MediaTypeImageIndex), data, nil
	}
	return cmp.Or(kind.MediaType, oci.MediaTypeImageManifest), data, nil
}

func (l *layout) blob(_ context.Context, want oci.Descriptor, w io.Writer) error {
	file, err := l.open(blobPath(want.Digest))
	if err != nil {
		return err
	}
	verifier := want.Digest.Verifier()
	if file.Size() == want.Size {
		if _, err := io.Copy(io.MultiWriter(w, verifier), file); err != nil {
			return err
		}
	}
	if file.Size() != want.Size || !verifier.Verified() {
		return invalid("its blob %s does not match its digest or its size", want.Digest)
	}
	return nil
}

// image describes the archive's one image, and names the file of each layer.
func (l *layout) image(ctx context.Context) (_ *description, layers []string, err error) {
	switch {
	case l.has(oci.ImageIndexFile):
		return l.ociImage(ctx)
	case l.has(dockerManifestName):
		return l.dockerImage()
	}
	return nil, nil, invalid("it has neither index.json nor manifest.json, so it is no OCI image layout, and not from docker save")
}

var errSeveralImages = invalid("it must hold exactly one image")

func (l *layout) ociImage(ctx context.Context) (described *description, layers []string, err error) {
	var index oci.Index
	data, err := l.document(oci.ImageIndexFile, &index)
	if err != nil {
		return nil, nil, err
	}
	at, err := choosePlatform(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		return nil, nil, err
	}
	// Each of an image's tags has an entry, and so has each of its platforms.
	if slices.ContainsFunc(index.Manifests, func(other oci.Descriptor) bool { return other.Platform == nil && other.Digest != at }) {
		return nil, nil, errSeveralImages
	}
	if described, err = describe(ctx, l, at); err != nil {
		return nil, nil, err
	}
	for _, blob := range described.blobs {
		if err := cmp.Or(ctx.Err(), l.blob(ctx, blob, io.Discard)); err != nil {
			return nil, nil, err
		}
		layers = append(layers, blobPath(blob.Digest))
	}
	return described, layers, nil
}

// dockerImage reads the older form, in which a layer has only its DiffID.
func (l *layout) dockerImage() (*description, []string, error) {
	var images []dockerImage
	if _, err := l.document(dockerManifestName, &images); err != nil {
		return nil, nil, err
	}
	if len(images) != 1 {
		return nil, nil, errSeveralImages
	}
	layers := images[0].Layers
	if len(layers) > maxLayers {
		return nil, nil, tooLarge("it has %d layers, and the limit is %d", len(layers), maxLayers)
	}
	config, err := l.document(images[0].Config, nil)
	if err != nil {
		return nil, nil, err
	}
	if named := digest.NewDigestFromEncoded(digest.SHA256, strings.TrimSuffix(path.Base(images[0].Config), ".json")); named.Validate() == nil && named != digest.FromBytes(config) {
		return nil, nil, invalid("its configuration does not match its digest, %s", named)
	}
	described, err := parseConfig(config, make([]oci.Descriptor, len(layers)))
	return described, layers, err
}
