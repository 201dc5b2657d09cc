package client

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A copyLog remembers when local paths last went to a session or came from it, so that a
// Get can tell a local edit even where the sandbox's copy is newer still. Each record is the
// time of an empty file in the state directory. Without one, a Get goes by the files' times alone.
type copyLog struct {
	folder string
	// session and remote are the other end of one Put or Get.
	session, remote string
}

func (c *Client) copyLog(r *wire.ExecutionRequest) copyLog {
	var home string
	if c.local != nil {
		home = c.local.Home
	}
	home, err := statedir.Home(home)
	if err != nil {
		return copyLog{}
	}
	remote, _ := wire.WorkspacePath(r.Path) // one that leads out comes back cleaned
	return copyLog{filepath.Join(home, "copies"), r.User + "\x00" + r.Session, remote}
}

func (l copyLog) record(local, remote string) string {
	return filepath.Join(l.folder, fmt.Sprintf("%x", sha256.Sum256([]byte(l.session+"\x00"+local+"\x00"+remote))))
}

func realPath(local string) (string, error) {
	local, err := filepath.Abs(local)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(local)
}

// note records a folder, or a file in a folder that has a record. It does its best: the copy itself has been made.
func (l copyLog) note(local string, at time.Time) {
	local, err := realPath(local)
	if err != nil || l.folder == "" {
		return
	}
	if info, err := os.Stat(local); err != nil || !info.IsDir() && l.lastCopied(local)(local).IsZero() {
		return
	}
	record := l.record(local, l.remote)
	if os.MkdirAll(l.folder, 0o700) == nil && os.WriteFile(record, nil, 0o600) == nil {
		_ = os.Chtimes(record, at, at)
	}
}

// lastCopied returns a function that says when a file, or a folder above it, was last copied to or from its
// place in the session. Zero means never. top is this transfer's local end, and all local paths are absolute.
func (l copyLog) lastCopied(top string) func(local string) time.Time {
	folders := map[string]time.Time{} // so that no file costs a look at each folder above it
	var last func(local, remote string) time.Time
	last = func(local, remote string) (latest time.Time) {
		if parent := path.Dir(remote); parent != remote {
			var known bool
			if latest, known = folders[parent]; !known {
				latest = last(filepath.Dir(local), parent)
				folders[parent] = latest
			}
		}
		if info, err := os.Stat(l.record(local, remote)); err == nil && info.ModTime().After(latest) {
			return info.ModTime()
		}
		return latest
	}
	return func(local string) time.Time {
		if l.folder == "" {
			return time.Time{}
		}
		return last(local, path.Join(l.remote, strings.TrimPrefix(local, top)))
	}
}
