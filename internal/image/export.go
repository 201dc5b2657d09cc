package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The annotations by which an export says how to make a snapshot of it again.
const (
	partAnnotation   = "sandyard.part" // of a layer
	namedAnnotation  = "sandyard.base.named"
	chosenAnnotation = "sandyard.base.chosen"

	basePart, rootPart, volumePart = "base", "root", "volume"
)

// dockerManifestName is the file by which Docker before version 25 finds an archive's images.
const dockerManifestName = "manifest.json"

type dockerImage struct {
	Config           string
	RepoTags, Layers []string
}

// A Snapshot is what an archive carries of one.
type Snapshot struct {
	Tree   wire.Tree
	Config *wire.ImageConfig
	// Image is the one beneath it, with its digest, and Named is how that was asked for.
	Image, Named string
	// Chosen says that a request named the image, and not a profile.
	Chosen       bool
	Architecture string
}

// Archives turns snapshots into tars of OCI image layouts, and back. It unpacks nothing.
type Archives struct {
	// AuthFile and Mirrors are as in Options.
	AuthFile string
	Mirrors  map[string]string
	// SpoolDir takes files with no name, which end with the call.
	SpoolDir string
}

func (a Archives) spool() (*os.File, error) {
	file, err := os.CreateTemp(a.SpoolDir, ".archive-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// An Export is a snapshot to be written.
type Export struct {
	Snapshot
	// ID becomes the image's tag, in the repository sandyard-snapshot.
	ID      string
	Created time.Time
	Open    func(context.Context, wire.Layer) (io.ReadCloser, error)
}

// Export writes an image of the base's layers, the root's and the volume's. The same snapshot gives the same bytes.
func (a Archives) Export(ctx context.Context, w io.Writer, e Export) error {
	spool, err := a.spool()
	if err != nil {
		return err
	}
	defer spool.Close()
	buffered := bufio.NewWriterSize(&limitedWriter{w: w}, 64<<10)
	x := &exporter{Export: e, out: tar.NewWriter(buffered), spool: spool, written: map[string]bool{}}
	if e.Image != "" {
		if err := x.addBase(ctx, a); err != nil {
			return err
		}
	}
	for _, layer := range e.Tree.Root {
		if err := x.addOwn(ctx, layer, rootPart, unchanged); err != nil {
			return err
		}
	}
	toImage := volumeToImage(len(e.Tree.Root) > 0)
	for _, layer := range e.Tree.Volume {
		if err := x.addOwn(ctx, layer, volumePart, toImage); err != nil {
			return err
		}
	}
	if err := x.describe(); err != nil {
		return err
	}
	return cmp.Or(x.out.Close(), buffered.Flush())
}

type exporter struct {
	Export
	out *tar.Writer
	// spool holds one layer, since a tar gives a file's size and name before its content.
	spool   *os.File
	written map[string]bool
	layers  []oci.Descriptor
	diffIDs []digest.Digest
}

// addBase downloads the base again, since a worker keeps images only unpacked.
func (x *exporter) addBase(ctx context.Context, a Archives) error {
	if x.Architecture != runtime.GOARCH {
		return wrongPlatform("linux/" + x.Architecture)
	}
	unavailable := func(err error) error {
		cause := explain(err)
		return cmp.Or(ctx.Err(), error(wire.Errorf(cause.Code, "cannot get the snapshot's image %s: %s", x.Image, cause.Message)))
	}
	from, _, base, err := a.lookUp(ctx, x.Image)
	if err != nil {
		return unavailable(err)
	}
	x.Config = cmp.Or(x.Config, new(wire.ImageConfig(base.settings)))
	for i, blob := range base.blobs {
		download := piped(func(w io.Writer) error {
			if err := from.blob(ctx, blob, w); err != nil {
				return unavailable(err)
			}
			return nil
		})
		err := x.addLayer(basePart, func(w io.Writer) error {
			plain, err := changes.OpenBlob(download, base.diffIDs[i], changes.Limits{})
			if err == nil {
				_, err = io.Copy(w, plain)
			}
			return err
		})
		download.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// addOwn reads a layer as warily as any, since a guest may have packed it.
func (x *exporter) addOwn(ctx context.Context, layer wire.Layer, part string, change rewriting) error {
	blob, err := x.Open(ctx, layer)
	if err != nil {
		return err
	}
	defer blob.Close()
	return x.addLayer(part, func(w io.Writer) error {
		return rewrite(ctx, w, blob, digest.Digest(layer.DiffID.String()), new(changes.DefaultLimits), change)
	})
}

// addLayer compresses a plain tar with gzip, since Docker before version 23 reads no zstd.
func (x *exporter) addLayer(part string, write func(io.Writer) error) error {
	blobID, diffID := digest.SHA256.Digester(), digest.SHA256.Digester()
	spooled := io.NewOffsetWriter(x.spool, 0)
	buffered := bufio.NewWriterSize(&limitedWriter{w: io.MultiWriter(spooled, blobID.Hash())}, 64<<10)
	compressed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // the level is valid
	if err := write(io.MultiWriter(compressed, diffID.Hash())); err != nil {
		return layerError(len(x.layers), err)
	}
	if err := cmp.Or(compressed.Close(), buffered.Flush()); err != nil {
		return err
	}
	size, _ := spooled.Seek(0, io.SeekCurrent) // it only does sums
	blob := oci.Descriptor{MediaType: oci.MediaTypeImageLayerGzip, Digest: blobID.Digest(), Size: size, Annotations: map[string]string{partAnnotation: part}}
	x.layers, x.diffIDs = append(x.layers, blob), append(x.diffIDs, diffID.Digest())
	return x.addFile(blobPath(blob.Digest), size, io.NewSectionReader(x.spool, 0, size))
}

func (x *exporter) addFile(name string, size int64, content io.Reader) error {
	if x.written[name] {
		return nil
	}
	x.written[name] = true
	if err := x.out.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: x.Created}); err != nil {
		return err
	}
	_, err := io.Copy(x.out, content)
	return err
}

// describe writes the documents that make an image of the layers.
func (x *exporter) describe() error {
	var err error
	add := func(name, mediaType string, document any) oci.Descriptor {
		data, _ := json.Marshal(document) // all are plain data
		blob := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
		err = cmp.Or(err, x.addFile(cmp.Or(name, blobPath(blob.Digest)), blob.Size, bytes.NewReader(data)))
		return blob
	}
	c, version := cmp.Or(x.Config, &wire.ImageConfig{}), specs.Versioned{SchemaVersion: 2}
	platform := oci.Platform{OS: "linux", Architecture: x.Architecture}
	config := add("", oci.MediaTypeImageConfig, oci.Image{
		Created: new(x.Created.UTC()), Platform: platform, RootFS: oci.RootFS{Type: "layers", DiffIDs: x.diffIDs},
		Config: oci.ImageConfig{Env: c.Env, WorkingDir: c.WorkingDir, User: c.User, Entrypoint: c.Entrypoint, Cmd: c.Cmd, Labels: c.Labels},
	})
	var annotations map[string]string
	if x.Image != "" {
		annotations = map[string]string{oci.AnnotationBaseImageName: x.Image, namedAnnotation: x.Named, chosenAnnotation: fmt.Sprint(x.Chosen)}
	}
	manifest := add("", oci.MediaTypeImageManifest, oci.Manifest{
		Versioned: version, MediaType: oci.MediaTypeImageManifest, Config: config, Layers: x.layers, Annotations: annotations,
	})
	forDocker := dockerImage{Config: blobPath(config.Digest), RepoTags: []string{"sandyard-snapshot:" + x.ID}}
	for _, layer := range x.layers {
		forDocker.Layers = append(forDocker.Layers, blobPath(layer.Digest))
	}
	manifest.Platform = &platform
	manifest.Annotations = map[string]string{oci.AnnotationRefName: x.ID, "io.containerd.image.name": "docker.io/library/" + forDocker.RepoTags[0]}
	add(oci.ImageIndexFile, "", oci.Index{Versioned: version, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{manifest}})
	add(oci.ImageLayoutFile, "", oci.ImageLayout{Version: oci.ImageLayoutVersion})
	add(dockerManifestName, "", []dockerImage{forDocker})
	return err
}

func blobPath(d digest.Digest) string {
	return path.Join(oci.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

// A limitedWriter fails once an export has passed the size of a transfer.
type limitedWriter struct {
	w       io.Writer
	written int64
}

func (l *limitedWriter) Write(p []byte) (int, error) {
	if l.written += int64(len(p)); l.written > wire.MaxFileBytes {
		return 0, tooLarge("the export is larger than the limit of %d GiB", wire.MaxFileBytes>>30)
	}
	return l.w.Write(p)
}
