package screen

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keepLocalChanges refuses a folder that would replace a local change. A changed
// local file that holds what the staged one does is left as it is.
func (a Arrival) keepLocalChanges(v view, entries []entry) error {
	var changed []string
	for _, e := range entries {
		local := v.local(e.path)
		if local == nil || local.IsDir() || !a.isChanged(v, e, local) {
			continue
		}
		if !v.unchanged(e) && !sameGitIndex(v, e) {
			changed = append(changed, v.name(e.path))
		} else if err := v.leaveOut(e.path); err != nil {
			return err
		}
	}
	if len(changed) > 0 {
		return wire.Errorf(wire.CodeInvalidRequest,
			"nothing was written, since the get would replace newer or changed local files: %s; get into another folder, or replace them with --force", quoteSome(changed))
	}
	return nil
}

// isChanged reports whether a local file is newer than the staged one, or was edited after it was last copied.
func (a Arrival) isChanged(v view, e entry, local fs.FileInfo) bool {
	switch {
	case v.mergedSettings[e.path]:
		return false
	case e.IsDir(): // its time says nothing of when it took the place of a symlink
		return isSymlink(local)
	case local.ModTime().After(e.ModTime()):
		return true
	case a.LastCopied == nil, isGitIndex(e): // git rewrites its index when it only looks
		return false
	}
	// A file may have come with a time that is still ahead, so its status must have changed since as well.
	var status unix.Stat_t
	copied, err := a.LastCopied(e.path), unix.Lstat(e.path, &status)
	return !copied.IsZero() && local.ModTime().After(copied) && (err != nil || time.Unix(status.Ctim.Unix()).After(copied))
}

func isGitIndex(e entry) bool {
	return e.Name() == "index" && e.Mode().IsRegular() && lstat(filepath.Join(filepath.Dir(e.path), "HEAD")) != nil
}

// sameGitIndex reports whether two indexes stage the same content. Their bytes differ after any `git status`.
func sameGitIndex(v view, e entry) bool {
	if !isGitIndex(e) {
		return false
	}
	ours, known := stagedInIndex(e.path)
	theirs, alsoKnown := stagedInIndex(v.stagedPath(e.path))
	return known && alsoKnown && bytes.Equal(ours, theirs)
}

// stagedInIndex returns the mode, hash, flags and name of each entry, without the
// cached file status. It knows versions 2 and 3 of the format, with SHA-1.
func stagedInIndex(path string) (staged []byte, known bool) {
	const (
		maxIndexBytes                   = 256 << 20
		headerBytes                     = 12
		modeAt, hashAt, flagsAt, nameAt = 24, 40, 60, 62
		extendedFlag, lengthBits        = 0x4000, 0xfff
	)
	index, _ := readSmall(path, maxIndexBytes)
	if len(index) < headerBytes || string(index[:7]) != "DIRC\x00\x00\x00" || index[7] != 2 && index[7] != 3 {
		return nil, false
	}
	rest := index[headerBytes:]
	for range binary.BigEndian.Uint32(index[8:]) {
		if len(rest) < nameAt {
			return nil, false
		}
		flags := binary.BigEndian.Uint16(rest[flagsAt:])
		end := nameAt + int(flags&lengthBits)
		if flags&extendedFlag != 0 {
			end += 2
		}
		padded := end + 8 - end%8
		if len(rest) < padded || rest[end] != 0 {
			return nil, false
		}
		staged = append(append(staged, rest[modeAt:modeAt+4]...), rest[hashAt:padded]...)
		rest = rest[padded:]
	}
	return staged, !bytes.HasPrefix(rest, []byte("link")) // a split index keeps its entries elsewhere
}
