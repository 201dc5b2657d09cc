package archive

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// clockTick is more than the step of the clock that a kernel gives files their times by.
	clockTick     = 20 * time.Millisecond
	tarBlockBytes = 512
)

// Stamp returns a digest of the status of all that Pack would write, and reads no file. Each later write changes it,
// whatever size and modification time the file is left with, since no program can set the time of a change of status.
// It is zero where that cannot be relied on: if those times are in whole seconds, or in the future.
// It is zero too for a folder that is too small to be worth it, or too large to be sent.
func Stamp(dir *os.Root, excludes Excludes) (stamp wire.Digest, err error) {
	hash, line := wire.NewContentHash(), []byte(indexMark+runtime.Version()) // another Go may write other tar headers
	var latest time.Time
	var size int64 // about that of the archive
	err = Walk(dir, func(_ *os.Root, name string, info fs.FileInfo) error {
		if excludes.Match(name, info.IsDir()) {
			return fs.SkipDir
		}
		size += tarBlockBytes
		if info.Mode().IsRegular() {
			size += min(info.Size(), wire.MaxFileBytes)
		}
		if size > wire.MaxFileBytes {
			return fs.SkipAll
		}
		status := info.Sys().(*syscall.Stat_t)
		changed := statusChanged(status)
		if changed.After(latest) {
			latest = changed
		}
		for _, n := range [...]int64{int64(status.Ino), int64(info.Mode()), info.Size(), info.ModTime().UnixNano(), changed.UnixNano(), int64(len(name))} {
			line = binary.AppendVarint(line, n)
		}
		_, _ = hash.Write(append(line, name...)) // a hash never fails
		line = line[:0]
		return nil
	})
	if errors.Is(err, fs.SkipAll) {
		return stamp, nil
	}
	if err != nil || size <= wire.MaxInlineBytes || latest.Nanosecond() == 0 || latest.After(time.Now()) {
		return stamp, err
	}
	time.Sleep(time.Until(latest.Add(clockTick))) // a write within the same tick would leave no trace
	return wire.Digest(hash.Sum(nil)), nil
}
