package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxListingBytes bounds what a sandbox can make a List hold in memory.
const maxListingBytes = 64 << 20

// receive waits for the result of an accepted request. Meanwhile it sends the job's input, and passes on its output.
func receive(ctx context.Context, r *request, s *streams, watch *queue.Watch, fetchNow bool) (*Result, error) {
	sink, err := newReceiver(s)
	if err != nil {
		return r.pending().failed(wire.AsError(err, wire.CodeLocalIO))
	}
	defer sink.discard()
	live := newFollower(ctx, r, s, sink)
	defer live.stop()

	stored, err := r.await(ctx, watch, fetchNow, live.start)
	if err != nil {
		return r.pending().failed(err)
	}
	result := r.finished(stored)
	err = live.finish(stored, result)
	if err == nil && result.Status == wire.StatusCompleted {
		err = sink.deliver(stored, result)
	}
	if err == nil {
		err = r.fetchOutputs(ctx, stored, result)
	}
	switch {
	case err == nil:
		return result, result.Err()
	case ctx.Err() != nil: // the caller has not had all of the result
		return r.pending(), contextError(ctx)
	case wire.CodeOf(err) == wire.CodeFleetUnavailable:
		return r.pending().failed(err)
	}
	return result.undelivered(err)
}

// A receiver takes a job's stdout, which for a file operation is its answer.
type receiver interface {
	stdout() io.Writer
	// rewind forgets what it can of the output so far, since the job has started again.
	rewind() error
	// deliver is called when the job has completed and all of its stdout is written.
	deliver(stored *wire.Result, result *Result) error
	discard()
}

// A replier is a receiver that makes the job's input, from what its stdout has said.
type replier interface {
	reply() (io.ReadCloser, error)
}

func newReceiver(s *streams) (receiver, error) {
	switch {
	case s.files.destination != "":
		return newDownload(s.files)
	case s.files.source != "":
		return newUpload(s.files), nil
	case s.downloads() && s.stdout != nil:
		return newChecked(s.stdout), nil
	case s.op == wire.OpList, s.op == wire.OpStat:
		return &listing{}, nil
	}
	return plain{s.stdout}, nil
}

// plain passes output on, if anybody wants it.
type plain struct{ w io.Writer }

func (p plain) stdout() io.Writer { return p.w }
func (plain) rewind() error       { return nil }
func (plain) discard()            {}

// deliver does not let the two ends of a file pass for all of it.
func (p plain) deliver(stored *wire.Result, result *Result) error {
	if stored.File == nil || result.StdoutLost == 0 && (p.w != nil || result.StdoutDropped == 0) {
		return nil
	}
	result.clearStdout()
	if p.w != nil {
		return errIncomplete(result.StdoutLost)
	}
	return wire.Errorf(wire.CodeTooLarge, "the file or folder has %d bytes, and a result holds %d (256 KiB); get it to a local path, or stream it", stored.File.Size, wire.MaxOutputBytes)
}

// checked compares what passes through it with the hash in the signed result.
type checked struct {
	w    io.Writer
	hash hash.Hash
	size int64
}

func newChecked(w io.Writer) *checked { return &checked{w: w, hash: wire.NewContentHash()} }

func (c *checked) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	if c.size > wire.MaxFileBytes {
		return 0, errTooLarge("what the sandbox sent")
	}
	c.hash.Write(p)
	return c.w.Write(p)
}

func (c *checked) stdout() io.Writer { return c }
func (*checked) discard()            {}

// rewind cannot take bytes back, and so leaves the hash to fail if there were any.
func (*checked) rewind() error { return nil }

func (c *checked) deliver(stored *wire.Result, result *Result) error {
	if result.StdoutLost > 0 {
		return errIncomplete(result.StdoutLost)
	}
	if stored.File == nil || stored.File.Size != c.size || stored.File.Hash != wire.Digest(c.hash.Sum(nil)) {
		return wire.Errorf(wire.CodeInternal, "the bytes that arrived do not have the hash in the signed result")
	}
	return nil
}

func errIncomplete(lost int64) error {
	e := wire.Errorf(wire.CodeInternal, "%d bytes of the answer did not arrive, and are not stored; ask again under a new id", lost)
	e.Retryable = true
	return e
}

// A listing parses the output of ls and stat.
type listing struct{ lines bytes.Buffer }

func (l *listing) Write(p []byte) (int, error) {
	if l.lines.Len()+len(p) > maxListingBytes {
		return 0, wire.Errorf(wire.CodeTooLarge, "the listing is over the limit of %d MiB", maxListingBytes>>20)
	}
	return l.lines.Write(p)
}

func (l *listing) stdout() io.Writer { return l }
func (*listing) discard()            {}

func (l *listing) rewind() error {
	l.lines.Reset()
	return nil
}

func (l *listing) deliver(_ *wire.Result, result *Result) error {
	if result.StdoutLost > 0 {
		return errIncomplete(result.StdoutLost)
	}
	result.Entries = []wire.FileEntry{}
	result.clearStdout()
	for decoder := json.NewDecoder(&l.lines); ; {
		var entry wire.FileEntry
		if err := decoder.Decode(&entry); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return wire.AsError(fmt.Errorf("read the sandbox's listing: %w", err), wire.CodeInternal)
		}
		result.Entries = append(result.Entries, entry)
	}
}
