package sandbox

import (
	"bytes"
	"io"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// namespaceFailures are what programs print when they are refused a namespace. The kernel's own reason is "No space left on device".
var namespaceFailures = [][]byte{
	[]byte("unshare failed: "), []byte("unshare(0x"), []byte("bwrap: Creating new namespace failed"), []byte("bwrap: No permissions to creat"),
	[]byte("Failed to move to new namespace"), []byte("cannot clone: No space left on device"),
}

var namespacesDenied = wire.Notice{
	Code: wire.NoticeNamespacesDenied,
	Message: "a sandbox cannot make namespaces, so bwrap, unshare, containers and a program's own sandbox do not work in it; " +
		"the disk is not the cause, and trying again will not help: run the program without its sandbox",
}

// A namespaceWatcher looks for namespaceFailures in a job's stderr, on its way.
type namespaceWatcher struct {
	to io.WriterAt // nil discards
	// tail is the end of the last write, since a message may come in pieces.
	tail []byte
	seen bool
}

func (w *namespaceWatcher) WriteAt(p []byte, offset int64) (int, error) {
	const overlap, searchedBytes = 64, 1 << 20
	if !w.seen && offset < searchedBytes {
		w.tail = append(w.tail, p...)
		w.seen = slices.ContainsFunc(namespaceFailures, func(failure []byte) bool { return bytes.Contains(w.tail, failure) })
		w.tail = bytes.Clone(w.tail[max(len(w.tail)-overlap, 0):])
	}
	if w.to == nil {
		return len(p), nil
	}
	return w.to.WriteAt(p, offset)
}
