package testimage

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// An Image is what a test pushes.
type Image struct {
	// Layers are in order, the bottom one first.
	Layers           []Layer
	User, WorkingDir string
	Env              []string
	// Platform is such as linux/arm64. Empty means this machine's.
	Platform string
	// Compression is gzip or zstd. Empty means none, which costs a test least.
	Compression string
	// Edit, if set, may spoil the configuration and the manifest before they are stored.
	Edit func(*oci.Image, *oci.Manifest)
}

// A Store takes one blob or manifest of an image. Each comes before whatever refers to it.
type Store func(oci.Descriptor, []byte)

// Build gives the parts of an image to store, and returns its manifest's descriptor. Several images make a multi-platform index.
func Build(t testing.TB, store Store, images ...Image) oci.Descriptor {
	t.Helper()
	index := oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex}
	for _, image := range images {
		index.Manifests = append(index.Manifests, image.build(t, store))
	}
	if len(images) == 1 {
		return index.Manifests[0]
	}
	return store.json(t, index.MediaType, index)
}

func (i Image) build(t testing.TB, store Store) oci.Descriptor {
	t.Helper()
	system, architecture, _ := strings.Cut(cmp.Or(i.Platform, "linux/"+runtime.GOARCH), "/")
	config := oci.Image{
		Platform: oci.Platform{OS: system, Architecture: architecture},
		Config:   oci.ImageConfig{User: i.User, Env: i.Env, WorkingDir: i.WorkingDir},
		RootFS:   oci.RootFS{Type: "layers"},
	}
	manifest := oci.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageManifest}
	for _, layer := range i.Layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, digest.FromBytes(layer))
		manifest.Layers = append(manifest.Layers, store.bytes(compress(t, i.Compression, layer)))
	}
	if i.Edit != nil {
		i.Edit(&config, &manifest)
	}
	if manifest.Config.MediaType == "" {
		manifest.Config = store.json(t, oci.MediaTypeImageConfig, config)
	}
	described := store.json(t, manifest.MediaType, manifest)
	described.Platform = &config.Platform
	return described
}

func compress(t testing.TB, how string, layer Layer) (mediaType string, blob []byte) {
	t.Helper()
	switch how {
	case "gzip":
		var packed bytes.Buffer
		writer, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
		check(t, err)
		_, err = writer.Write(layer)
		check(t, cmp.Or(err, writer.Close()))
		return oci.MediaTypeImageLayerGzip, packed.Bytes()
	case "zstd":
		writer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
		check(t, err)
		return oci.MediaTypeImageLayerZstd, writer.EncodeAll(layer, nil)
	}
	return oci.MediaTypeImageLayer, layer
}

func (s Store) json(t testing.TB, mediaType string, value any) oci.Descriptor {
	t.Helper()
	data, err := json.Marshal(value)
	check(t, err)
	return s.bytes(mediaType, data)
}

func (s Store) bytes(mediaType string, data []byte) oci.Descriptor {
	described := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	s(described, data)
	return described
}
