package client

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/archive"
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
	exclude         []string
}

const (
	// partialSuffix names the record of a folder's copies that excluded something. They say nothing of what that was like.
	partialSuffix    = ".partial"
	maxPartialCopies = 32
)

// A partialRecord has the latest copy for each list of patterns.
type partialRecord struct {
	Copies []partialCopy `msgpack:"copies"`
}

type partialCopy struct {
	Exclude []string `msgpack:"exclude"`
	At      int64    `msgpack:"at_ns"`
}

func (c *Client) copyLog(r *wire.ExecutionRequest, exclude []string) copyLog {
	var home string
	if c.local != nil {
		home = c.local.Home
	}
	home, err := statedir.Home(home)
	if err != nil {
		return copyLog{}
	}
	remote, _ := wire.WorkspacePath(r.Path) // one that leads out comes back cleaned
	return copyLog{filepath.Join(home, "copies"), r.User + "\x00" + r.Session, remote, exclude}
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
	info, err := os.Stat(local)
	switch {
	case err != nil, !info.IsDir() && l.lastCopied(local)(local).IsZero():
		return
	case info.IsDir() && len(l.exclude) > 0:
		l.notePartial(local, at)
		return
	}
	record := l.record(local, l.remote)
	if os.MkdirAll(l.folder, 0o700) == nil && os.WriteFile(record, nil, 0o600) == nil {
		_ = os.Chtimes(record, at, at)
	}
}

// partialCopies returns those of a folder, the latest first.
func (l copyLog) partialCopies(local, remote string) []partialCopy {
	var record partialRecord
	encoded, err := os.ReadFile(l.record(local, remote) + partialSuffix)
	if err != nil || wire.Unmarshal(encoded, &record) != nil {
		return nil
	}
	return record.Copies
}

func (l copyLog) notePartial(local string, at time.Time) {
	earlier := slices.DeleteFunc(l.partialCopies(local, l.remote), func(c partialCopy) bool { return slices.Equal(c.Exclude, l.exclude) })
	copies := append([]partialCopy{{l.exclude, at.UnixNano()}}, earlier[:min(len(earlier), maxPartialCopies-1)]...)
	replaceFile(l.record(local, l.remote)+partialSuffix, wire.Marshal(partialRecord{copies}))
}

// A pastCopy is one of a local file or folder, without what it excluded.
type pastCopy struct {
	local    string
	excludes archive.Excludes
	at       time.Time
}

// lastCopied returns a function that says when a file, or a folder above it that did not exclude it, was last copied to or from
// its place in the session. Zero means never. top is this transfer's local end, and all local paths are absolute.
func (l copyLog) lastCopied(top string) func(local string) time.Time {
	folders := map[string][]pastCopy{} // so that no file costs a look at each folder above it
	var copiesOf func(local, remote string) []pastCopy
	copiesOf = func(local, remote string) (copies []pastCopy) {
		if parent := path.Dir(remote); parent != remote {
			if _, known := folders[parent]; !known {
				folders[parent] = slices.Concat(copiesOf(filepath.Dir(local), parent), l.pastPartialCopies(filepath.Dir(local), parent))
			}
			copies = slices.Clip(folders[parent])
		}
		if info, err := os.Stat(l.record(local, remote)); err == nil {
			copies = append(copies, pastCopy{local: local, at: info.ModTime()})
		}
		return copies
	}
	return func(local string) (latest time.Time) {
		if l.folder == "" {
			return latest
		}
		for _, c := range copiesOf(local, path.Join(l.remote, strings.TrimPrefix(local, top))) {
			name, _ := filepath.Rel(c.local, local) // both are absolute
			if c.at.After(latest) && !c.excludes.Cover(name, false) {
				latest = c.at
			}
		}
		return latest
	}
}

func (l copyLog) pastPartialCopies(local, remote string) (copies []pastCopy) {
	for _, c := range l.partialCopies(local, remote) {
		if excludes, err := archive.ParseExcludes(c.Exclude); err == nil {
			copies = append(copies, pastCopy{local, excludes, time.Unix(0, c.At)})
		}
	}
	return copies
}

// replaceFile does its best, and never leaves a part of the content.
func replaceFile(name string, content []byte) {
	draft := name + rand.Text()
	if os.MkdirAll(filepath.Dir(name), 0o700) != nil || os.WriteFile(draft, content, 0o600) != nil || os.Rename(draft, name) != nil {
		_ = os.Remove(draft)
	}
}
