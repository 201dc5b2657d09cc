package client

import (
	"bufio"
	"io"
	"os"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A sourceFolder is the folder that a Put sends.
type sourceFolder struct {
	name     string
	excludes archive.Excludes
	tree
	// remembered says that the tree came from the treeLog.
	remembered bool
}

// attachFolder makes a folder's archive the request's input. It reads the files only if some have changed since the last Put.
func (s *streams) attachFolder(r *wire.ExecutionRequest, content wire.Content, o Options) error {
	root, err := os.OpenRoot(s.files.source)
	if err != nil {
		return err
	}
	defer root.Close()
	stamp, err := archive.Stamp(root, s.files.excludes)
	if err != nil {
		return err
	}
	f := &sourceFolder{name: s.files.source, excludes: s.files.excludes, tree: treeLog{s.files.copies}.load(s.files.source, s.files.copies.remote)}
	f.remembered = stamp != wire.Digest{} && stamp == f.Stamp && f.Size > wire.MaxInlineBytes
	if f.remembered {
		content.Size, content.Hash, r.File = f.Size, f.Hash, &content
	} else if err := f.read(s, r, content, stamp); err != nil {
		return err
	}
	s.files.folder = f

	var sync wire.Sync
	if o.Delete {
		sync.Delete, sync.Exclude, r.Sync = true, o.Exclude, &sync
	}
	if f.Size > wire.MaxInlineBytes {
		s.input, s.inputSize = f.openWhole, f.Size
		if len(f.Index) <= archive.MaxIndexBytes {
			sync.Compare, sync.Index, r.Sync = true, hashOf(f.Index), &sync
		}
	}
	return nil
}

// read describes the folder, in f and in r.
func (f *sourceFolder) read(s *streams, r *wire.ExecutionRequest, content wire.Content, stamp wire.Digest) error {
	var index archive.Index
	var skipped int
	err := s.attachHashed(r, content, func() (io.ReadCloser, error) {
		return piped(func(w io.Writer) error {
			var err error
			skipped, err = f.pack(w, archive.PackOptions{Visit: func(e archive.Entry, _ bool) { index = append(index, e) }})
			return err
		}), nil
	})
	if err == nil {
		f.tree = tree{Index: index.Encode(), Stamp: stamp, Entries: len(index), Skipped: skipped, Size: r.File.Size, Hash: r.File.Hash}
	}
	return err
}

// openWhole returns the folder's archive, which is the same each time if the folder is.
func (f *sourceFolder) openWhole() (io.ReadCloser, error) {
	return piped(func(w io.Writer) error {
		_, err := f.pack(w, archive.PackOptions{})
		return err
	}), nil
}

func (f *sourceFolder) pack(w io.Writer, options archive.PackOptions) (skipped int, err error) {
	root, err := os.OpenRoot(f.name)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	options.Excludes = f.excludes
	buffered := bufio.NewWriterSize(w, 128<<10)
	if skipped, err = archive.Pack(buffered, root, options); err != nil {
		return 0, err
	}
	return skipped, buffered.Flush()
}

// piped returns what write writes. That ends when the reader is closed, if not before.
func piped(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}
