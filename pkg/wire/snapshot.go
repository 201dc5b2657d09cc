package wire

import "encoding/hex"

// A SHA256 names content as OCI images do.
type SHA256 [32]byte

// String returns "sha256:" and the hash in hexadecimal.
func (s SHA256) String() string { return "sha256:" + hex.EncodeToString(s[:]) }

// A Layer is a blob in the snapshot store: an OCI tar of changes, in zstd.
type Layer struct {
	// Digest is the hash of the blob, and DiffID that of the plain tar.
	Digest SHA256 `msgpack:"digest"`
	DiffID SHA256 `msgpack:"diff_id"`
	// Size is the length of the blob.
	Size int64 `msgpack:"size"`
}

// A Tree is a sandbox's files as a value. Each stack has its bottom layer first.
type Tree struct {
	// Volume has the folders workspace, home and tmp at its top.
	Volume []Layer `msgpack:"volume,omitempty"`
	// Root has the changes to a writable root, which lie on the snapshot's image.
	Root []Layer `msgpack:"root,omitempty"`
}

// ImageConfig takes the place of an image's own settings, as a Dockerfile's ENV, WORKDIR and USER do.
type ImageConfig struct {
	// Env has NAME=value pairs.
	Env        []string `msgpack:"env,omitempty"`
	WorkingDir string   `msgpack:"working_dir,omitempty"`
	User       string   `msgpack:"user,omitempty"`
	// No sandbox uses these, but an exported image has them.
	Entrypoint []string          `msgpack:"entrypoint,omitempty"`
	Cmd        []string          `msgpack:"cmd,omitempty"`
	Labels     map[string]string `msgpack:"labels,omitempty"`
}

// SnapshotOptions say how a new snapshot is kept.
type SnapshotOptions struct {
	// Name passes to the new snapshot, if an older one has it.
	Name string `msgpack:"name,omitempty"`
	// Shared lets all of the agent's users start from it.
	Shared bool `msgpack:"shared,omitempty"`
	// Keep is how long it lasts. Zero means until it is removed.
	Keep Millis `msgpack:"keep_ms,omitempty"`
	// Step says that it is a build's cache, which a list leaves out unless it is asked for.
	Step bool `msgpack:"step,omitempty"`
	// Config, if set, replaces the session's.
	Config *ImageConfig `msgpack:"config,omitempty"`
}

// SnapshotInfo is what an agent is told of a snapshot.
type SnapshotInfo struct {
	ID     string `msgpack:"id"`
	Name   string `msgpack:"name,omitempty"`
	User   string `msgpack:"user,omitempty"`
	Shared bool   `msgpack:"shared,omitempty"`
	Step   bool   `msgpack:"step,omitempty"`
	// Profile and Session say where it was made.
	Profile string  `msgpack:"profile,omitempty"`
	Session string  `msgpack:"session,omitempty"`
	Created Instant `msgpack:"created"`
	Expires Instant `msgpack:"expires,omitempty"`
	// Image is the one beneath it, with its digest. ImageNamed is how that was asked for.
	Image      string `msgpack:"image,omitempty"`
	ImageNamed string `msgpack:"image_named,omitempty"`
	// Config is set if it has an image. It is the image's own, unless a build has changed it.
	Config *ImageConfig `msgpack:"config,omitempty"`
	// HasRoot says that it holds changes to a writable root.
	HasRoot bool `msgpack:"has_root,omitempty"`
	// Bytes is the size of all its layers, and Added that of those which it was the first to store.
	Bytes int64 `msgpack:"bytes,omitempty"`
	Added int64 `msgpack:"added,omitempty"`
}

// A Mount shows a snapshot's workspace, read-only, at an absolute path.
type Mount struct {
	// Snapshot is an id or a name.
	Snapshot string `msgpack:"snapshot"`
	Path     string `msgpack:"path"`
}
