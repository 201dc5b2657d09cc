package wire

import (
	"cmp"
	"fmt"
	"hash"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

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

// SpecialFilesSkipped tells of what the transfer of a folder has left out.
func SpecialFilesSkipped(count int) Notice {
	return Notice{
		Code:    NoticeSpecialFilesSkipped,
		Message: fmt.Sprintf("left out the folder's FIFOs, sockets and devices, %d in all", count),
	}
}

// EscapeName spells each byte of a file's name or path that is not UTF-8 as \xNN, since JSON and requests hold only text.
func EscapeName(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	var text []byte
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && size == 1 {
			text = fmt.Appendf(text, `\x%02x`, name[0])
		} else {
			text = append(text, name[:size]...)
		}
		name = name[size:]
	}
	return string(text)
}

// UnescapeName undoes EscapeName. It leaves other text as it is.
func UnescapeName(text string) string {
	parts := strings.Split(text, `\x`)
	name := []byte(parts[0])
	for _, part := range parts[1:] {
		if b, err := strconv.ParseUint(part[:min(2, len(part))], 16, 8); err == nil && b >= utf8.RuneSelf {
			name = append(append(name, byte(b)), part[2:]...)
		} else {
			name = append(name, `\x`+part...)
		}
	}
	if EscapeName(string(name)) != text {
		return text
	}
	return string(name)
}

// InHome reports whether a path of a request with Anywhere starts at the home.
func InHome(p string) bool { return p == "~" || strings.HasPrefix(p, "~/") }

// AbsolutePath resolves a path of a request with Anywhere: ~ is the home, and a relative path starts at the workspace.
func AbsolutePath(p, home string) string {
	switch {
	case p == "":
		return ""
	case InHome(p):
		return path.Join(home, p[1:])
	case path.IsAbs(p):
		return path.Clean(p)
	}
	return path.Join(Workspace, p)
}
