package image

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The limits on what an image says of itself.
const (
	maxDocumentBytes = 4 << 20
	maxIndexDepth    = 4
	maxLayers        = 127
	maxDownloadBytes = 32 << 30
	maxSettingsBytes = 64 << 10
)

const (
	dockerIndex    = "application/vnd.docker.distribution.manifest.list.v2+json"
	dockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	dockerConfig   = "application/vnd.docker.container.image.v1+json"

	thisPlatform = "linux/" + runtime.GOARCH
)

// A description is what the registry says of one platform's image.
type description struct {
	settings settings
	// blobs are the layers as they are downloaded, and diffIDs their digests once they are decompressed.
	blobs       []oci.Descriptor
	diffIDs     []digest.Digest
	annotations map[string]string
}

// settings are the part of an image's configuration that applies to jobs, or that a snapshot keeps.
type settings struct {
	Env        []string          `json:"Env,omitempty"`
	WorkingDir string            `json:"WorkingDir,omitempty"`
	User       string            `json:"User,omitempty"`
	Entrypoint []string          `json:"Entrypoint,omitempty"`
	Cmd        []string          `json:"Cmd,omitempty"`
	Labels     map[string]string `json:"Labels,omitempty"`
}

// An origin has manifests and blobs, and checks them against their digests.
type origin interface {
	manifest(ctx context.Context, want digest.Digest) (mediaType string, data []byte, err error)
	blob(ctx context.Context, want oci.Descriptor, w io.Writer) error
}

// describe reads and checks the manifest and the configuration of this machine's image.
func describe(ctx context.Context, r origin, at digest.Digest) (*description, error) {
	for range maxIndexDepth + 1 {
		mediaType, data, err := r.manifest(ctx, at)
		if err != nil {
			return nil, err
		}
		switch mediaType {
		case oci.MediaTypeImageIndex, dockerIndex:
			if at, err = choosePlatform(data); err != nil {
				return nil, err
			}
		case oci.MediaTypeImageManifest, dockerManifest:
			manifest, err := parseManifest(data)
			if err != nil {
				return nil, err
			}
			var config bytes.Buffer
			if err := r.blob(ctx, manifest.Config, &config); err != nil {
				return nil, err
			}
			described, err := parseConfig(config.Bytes(), manifest.Layers)
			if err == nil {
				described.annotations = manifest.Annotations
			}
			return described, err
		default:
			return nil, invalid("its manifest is of type %.100q, which is neither OCI's nor Docker's version 2", mediaType)
		}
	}
	return nil, tooLarge("its indexes are nested deeper than the limit of %d", maxIndexDepth)
}

// choosePlatform prefers the variant that every processor runs, then any other, then an entry that names no platform.
func choosePlatform(data []byte) (digest.Digest, error) {
	var index oci.Index
	if err := json.Unmarshal(data, &index); err != nil {
		return "", invalid("its index cannot be read: %.200v", err)
	}
	var best digest.Digest
	var bestRank int
	var others []string
	for _, entry := range index.Manifests {
		var rank int
		switch p := entry.Platform; {
		case p == nil:
			rank = 1
		case p.OS+"/"+p.Architecture != thisPlatform:
			others = append(others, p.OS+"/"+p.Architecture)
		case slices.Contains([]string{"", "v1", "v8"}, p.Variant):
			rank = 3
		default:
			rank = 2
		}
		if rank > bestRank {
			best, bestRank = entry.Digest, rank
		}
	}
	if bestRank == 0 {
		slices.Sort(others)
		return "", wrongPlatform(strings.Join(slices.Compact(others), ", "))
	}
	return best, checkDigest(best)
}

func wrongPlatform(has string) error {
	return wire.Errorf(wire.CodeCapabilityUnsupported, "it is built for the platform %.200q, and this worker runs %s", has, thisPlatform)
}

func parseManifest(data []byte) (*oci.Manifest, error) {
	var manifest oci.Manifest
	if err := json.Unmarshal(data, &manifest); err != nil {
		return nil, invalid("its manifest cannot be read: %.200v", err)
	}
	switch kind := manifest.Config.MediaType; {
	case kind != oci.MediaTypeImageConfig && kind != dockerConfig:
		return nil, invalid("it is not a container image: its configuration is of type %.100q", kind)
	case manifest.Config.Size > maxDocumentBytes:
		return nil, tooLarge("its configuration is larger than the limit of %d MiB", maxDocumentBytes>>20)
	case len(manifest.Layers) > maxLayers:
		return nil, tooLarge("it has %d layers, and the limit is %d", len(manifest.Layers), maxLayers)
	}
	var total int64
	for _, blob := range append([]oci.Descriptor{manifest.Config}, manifest.Layers...) {
		if err := checkDigest(blob.Digest); err != nil {
			return nil, err
		}
		if blob.Size < 0 {
			return nil, invalid("its manifest gives a negative size")
		}
		if blob.Size > maxDownloadBytes-total {
			return nil, tooLarge("its download is larger than the limit of %d GiB", maxDownloadBytes>>30)
		}
		total += blob.Size
	}
	return &manifest, nil
}

func parseConfig(data []byte, blobs []oci.Descriptor) (*description, error) {
	var config struct {
		oci.Platform
		Config settings   `json:"config"`
		RootFS oci.RootFS `json:"rootfs"`
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, invalid("its configuration cannot be read: %.200v", err)
	}
	if platform := config.OS + "/" + config.Architecture; platform != thisPlatform {
		return nil, wrongPlatform(platform)
	}
	if len(config.RootFS.DiffIDs) != len(blobs) {
		return nil, invalid("its manifest has %d layers, and its configuration %d", len(blobs), len(config.RootFS.DiffIDs))
	}
	for _, id := range config.RootFS.DiffIDs {
		if err := checkDigest(id); err != nil {
			return nil, err
		}
	}
	s := config.Config
	all := s.User + s.WorkingDir + strings.Join(s.Env, " ")
	if len(all) > maxSettingsBytes {
		return nil, tooLarge("its variables, user and working directory are larger than the limit of %d KiB", maxSettingsBytes>>10)
	}
	if strings.ContainsRune(all, 0) {
		return nil, invalid("its variables, user or working directory hold a NUL byte")
	}
	s.Env = slices.DeleteFunc(s.Env, func(variable string) bool { return strings.Index(variable, "=") < 1 })
	if s.WorkingDir != "" {
		s.WorkingDir = path.Join("/", s.WorkingDir)
	}
	return &description{settings: s, blobs: blobs, diffIDs: config.RootFS.DiffIDs}, nil
}

func checkDigest(d digest.Digest) error {
	if d.Validate() != nil {
		return invalid("%.100q is not a digest", string(d))
	}
	return nil
}
