package wire

import (
	"cmp"
	"hash"
	"path"
	"strings"
	"time"

	"github.com/zeebo/blake3"
)

// Workspace is where every command starts, and what file paths are relative to.
const Workspace = "/workspace"

// Content describes the bytes of a put or a get: those of a file, or a tar
// archive of what a folder holds.
type Content struct {
	Folder bool   `msgpack:"folder,omitempty"`
	Mode   uint32 `msgpack:"mode"` // permission bits, at most 0o777
	Size   int64  `msgpack:"size"`
	Hash   Digest `msgpack:"hash"`
	// Modified is the time of the last change, in nanoseconds since 1970. Zero means that it is not known.
	Modified int64 `msgpack:"modified_ns,omitempty"`
}

// ModTime returns Modified, or the zero time, which os.Chtimes takes for no change.
func (c *Content) ModTime() time.Time {
	if c.Modified == 0 {
		return time.Time{}
	}
	return time.Unix(0, c.Modified)
}

// ModifiedAt returns the Content.Modified for t. The start of 1970 becomes the nanosecond after it.
func ModifiedAt(t time.Time) int64 { return cmp.Or(int64(t.Sub(time.Unix(0, 0))), 1) }

// NewContentHash returns the hash that Content.Hash uses: plain BLAKE3-256.
func NewContentHash() hash.Hash { return blake3.New() }

// A FileEntry is one line of JSON in the output of ls and stat.
type FileEntry struct {
	Name     string    `json:"name"`
	Type     string    `json:"type"` // file, folder, symlink or other
	Size     int64     `json:"size"`
	Mode     string    `json:"mode"` // permission bits in octal, as "0644"
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty"` // of a symlink

	// The rest answer only a request with Anywhere, and are empty from a guest that is older than protocol 7.
	Path  string `json:"path,omitempty"` // absolute
	Owner string `json:"owner,omitempty"`
	Group string `json:"group,omitempty"`
	// FinalPath and FinalType describe where a symlink leads in the end. They are empty if it leads nowhere.
	FinalPath string `json:"final_path,omitempty"`
	FinalType string `json:"final_type,omitempty"`
}

// AbsolutePath resolves a path of a request with Anywhere: ~ is the home, and a relative path starts at the workspace.
func AbsolutePath(p, home string) string {
	switch {
	case p == "":
		return ""
	case p == "~", strings.HasPrefix(p, "~/"):
		return path.Join(home, p[1:])
	case path.IsAbs(p):
		return path.Clean(p)
	}
	return path.Join(Workspace, p)
}
