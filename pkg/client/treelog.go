package client

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxTrees is how many records a treeLog keeps. The loss of one costs a put some time, or a get that deletes a --force.
const maxTrees = 100

// A treeLog remembers what local folders held when they last went to a session or came from it.
// A Put need then not read a folder that is unchanged, and a Get can tell which files the sandbox has had.
type treeLog struct{ copies copyLog }

// A tree describes a local folder.
type tree struct {
	// Index is an encoded archive.Index.
	Index []byte `msgpack:"index"`
	// The rest is set by a Put, and holds for as long as the folder has this archive.Stamp.
	Stamp   wire.Digest `msgpack:"stamp"`
	Entries int         `msgpack:"entries"`
	Skipped int         `msgpack:"skipped"`
	Size    int64       `msgpack:"size"`
	Hash    wire.Digest `msgpack:"hash"`
}

func (t tree) index() (archive.Index, error) { return archive.ReadIndex(bytes.NewReader(t.Index)) }

// file is empty if there is nowhere to keep a record.
func (l treeLog) file(local, remote string) string {
	local, err := realPath(local)
	if err != nil || l.copies.folder == "" {
		return ""
	}
	folder, name := filepath.Split(l.copies.record(local, remote))
	return filepath.Join(folder, "trees", name)
}

// load returns the zero tree if there is no sound record.
func (l treeLog) load(local, remote string) (t tree) {
	stored, _ := os.ReadFile(l.file(local, remote)) // there may be none
	sum, encoded := stored[:min(len(stored), len(wire.Digest{}))], stored[min(len(stored), len(wire.Digest{})):]
	if !bytes.Equal(sum, hashOf(encoded)) || wire.Unmarshal(encoded, &t) != nil {
		return tree{}
	}
	return t
}

// save does its best: the copy itself has been made.
func (l treeLog) save(local string, t tree) {
	file := l.file(local, l.copies.remote)
	if file == "" {
		return
	}
	encoded := wire.Marshal(t)
	replaceFile(file, append(hashOf(encoded), encoded...))
	removeOldest(filepath.Dir(file), maxTrees)
}

// copied returns what a local folder is known to have shared with the session, on its own or within a folder above. local has no symlinks.
func (l treeLog) copied(local string) map[string]archive.Entry {
	entries := map[string]archive.Entry{}
	for remote, prefix := l.copies.remote, ""; ; {
		index, _ := l.load(local, remote).index() // empty if there is none
		for _, e := range index {
			name, inside := strings.CutPrefix(e.Name, prefix)
			if _, known := entries[name]; inside && !known {
				e.Name = name
				entries[name] = e
			}
		}
		if path.Dir(remote) == remote || path.Base(remote) != filepath.Base(local) {
			return entries
		}
		local, remote, prefix = filepath.Dir(local), path.Dir(remote), path.Base(remote)+"/"+prefix
	}
}

func removeOldest(folder string, keep int) {
	entries, _ := os.ReadDir(folder) // the next call tries again
	if len(entries) <= keep {
		return
	}
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range files[min(keep, len(files)):] {
		_ = os.Remove(filepath.Join(folder, old.Name()))
	}
}

func hashOf(data []byte) []byte {
	hash := wire.NewContentHash()
	hash.Write(data)
	return hash.Sum(nil)
}
