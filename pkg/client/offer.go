package client

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/client/internal/screen"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An offer is the index that may come ahead of the archive of a Get, and what the destination holds of it.
type offer struct {
	folder string
	umask  fs.FileMode

	start   []byte // of stdout, until it is settled
	settled bool
	size    int // of the encoded index; zero if there is none
	index   archive.Index
	held    map[string]bool
	// answer gets the reply, which is empty if there is no index. It is closed when no more can come.
	answer chan []byte
}

// Write watches stdout. What is no sound index is left to be a single file's content, or a malformed archive.
func (o *offer) Write(p []byte) (int, error) {
	if o.settled {
		return len(p), nil
	}
	o.start = append(o.start, p...)
	size, known := archive.IndexBytes(o.start)
	if !known || len(o.start) < size {
		return len(p), nil
	}
	index, err := archive.ReadIndex(bytes.NewReader(o.start))
	// Only files may be offered. A folder that counted as sent, and did not arrive, would hide a repository from the screen.
	if err == nil && !slices.ContainsFunc(index, func(e archive.Entry) bool { return !e.Mode.IsRegular() }) {
		o.size, o.index = size, index
		o.compare()
	}
	o.start, o.settled = nil, true
	o.answer <- o.index.Answer(o.held)
	return len(p), nil
}

func (o *offer) compare() {
	dir, err := os.OpenRoot(o.folder)
	if err != nil { // it holds nothing
		return
	}
	defer dir.Close()
	o.held = o.index.Compare(dir, func(e archive.Entry, local fs.FileInfo) bool {
		return local.Mode()&^(e.Mode&^o.umask) == 0 // a new copy would narrow nothing
	})
}

func (o *offer) reply() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(<-o.answer)), nil }

// complete adds the files that were held to those that arrived, and so lists the sandbox's folder.
// The stored result of an earlier request may lack what the destination held then, and does not now.
func (o *offer) complete(arrived archive.Index, repeated bool) (archive.Index, error) {
	names := arrived.Names()
	for _, e := range o.index {
		switch {
		case names[e.Name]:
		case o.held[e.Name]:
			arrived = append(arrived, e)
		case repeated:
			return nil, &wire.Error{
				Code: wire.CodeInternal, Retryable: true,
				Message: "the first get under this id left out files that were here then, and have changed since; ask again under a new id",
			}
		}
	}
	return arrived, nil
}

// deletion returns nil unless a Get deletes. sent lists the sandbox's folder.
func (f localFiles) deletion(destination string, sent archive.Index) *screen.Deletion {
	if !f.deletes {
		return nil
	}
	return &screen.Deletion{
		Sent: sent.Names(), Copied: treeLog{f.copies}.copied(destination),
		Spared: func(name string, isFolder bool) bool {
			return isStagingName(filepath.Base(name)) || f.excludes.Match(name, isFolder)
		},
	}
}

// noteTree records what a Get has brought. What earlier copies left in the folder stays on record.
func (f localFiles) noteTree(destination string, sent archive.Index) {
	log, names := treeLog{f.copies}, sent.Names()
	earlier, _ := log.load(destination, f.copies.remote).index() // empty if there is none
	earlier = slices.DeleteFunc(earlier, func(e archive.Entry) bool {
		if names[e.Name] {
			return true
		}
		_, err := os.Lstat(filepath.Join(destination, e.Name))
		return err != nil
	})
	log.save(destination, tree{Index: append(earlier, sent...).Encode()})
}

// syncForGet asks the sandbox to leave out what the Get would not use. A job with streamed input cannot run again, so RetrySafe rules a comparison out.
func syncForGet(destination string, o Options) *wire.Sync {
	compare := !o.RetrySafe && holdsAnything(destination)
	if !compare && len(o.Exclude) == 0 {
		return nil
	}
	return &wire.Sync{Exclude: o.Exclude, Compare: compare}
}

func holdsAnything(folder string) bool {
	f, err := os.Open(folder + "/.") // so that no FIFO is opened
	if err != nil {
		return false
	}
	defer f.Close()
	names, _ := f.Readdirnames(1) // none, if it fails
	return len(names) > 0
}
