package remote

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// inlineBatch of input fits in a script, and uploadBatch goes as one file.
	inlineBatch = 32 << 10
	uploadBatch = 8 << 20
)

var errWrongContent = wire.Errorf(wire.CodeInvalidRequest, "the input does not have the size and hash that the request gives; nothing was written")

// feed sends a job its input from an offset on. A put's input is read from the
// start, and gets its end, which lets the put begin, only if its hash is right.
func (s *Sandbox) feed(ctx context.Context, job providers.Job, offset int64) error {
	if job.Input == nil {
		return nil
	}
	want, got := job.Request.File, files.NewMeter()
	if want != nil {
		offset = 0
	}
	input := &batcher{limit: inlineBatch}
	if _, can := s.machine.(Uploader); can {
		input.limit = uploadBatch
	}
	defer input.start(ctx, job.Input(offset))()

	for {
		data, err := input.next()
		end := errors.Is(err, io.EOF)
		if err != nil && !end {
			return nil // not an end of file: the worker cancels the job
		}
		if want != nil {
			if _, err := got.Write(data); err != nil || got.Size > want.Size || end && !got.Matches(want) {
				return errWrongContent
			}
		}
		if _, err := s.call(ctx, request{Op: "feed", Seq: job.Seq, Offset: offset, End: end, data: data}); err != nil || end {
			return err
		}
		offset += int64(len(data))
	}
}

// A batcher reads ahead, so that one slow call carries all that came during the last.
type batcher struct {
	limit int

	mu      sync.Mutex
	changed sync.Cond
	held    []byte
	err     error
}

// start reads from r until ctx ends or stop is called. Both close r.
func (b *batcher) start(ctx context.Context, r io.ReadCloser) (stop func()) {
	b.changed.L = &b.mu
	ctx, cancel := context.WithCancel(ctx)
	var group conc.WaitGroup
	group.Go(func() {
		<-ctx.Done()
		b.add(nil, ctx.Err())
		r.Close()
	})
	group.Go(func() {
		for buffer := make([]byte, inlineBatch); ; {
			if n, err := r.Read(buffer); !b.add(buffer[:n], err) {
				return
			}
		}
	})
	return func() {
		cancel()
		group.Wait()
	}
}

// add waits for room, and reports whether more is wanted.
func (b *batcher) add(p []byte, err error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && len(b.held)+len(p) > b.limit {
		b.changed.Wait()
	}
	if b.err == nil {
		b.held, b.err = append(b.held, p...), err
	}
	b.changed.Broadcast()
	return b.err == nil
}

// next waits for some bytes or an error, and may return both.
func (b *batcher) next() ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && len(b.held) == 0 {
		b.changed.Wait()
	}
	data := b.held
	b.held = nil
	b.changed.Broadcast()
	return data, b.err
}
