package client

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// A read that fails for a transient reason is tried keptTries times, keptPause apart.
	keptTries, keptPause = 5, 500 * time.Millisecond
	// pastAnyOutput is the offset that asks for nothing of a stream.
	pastAnyOutput = 1 << 53
)

// newLanes returns the lanes for a job's stdout, which goes to w, and its stderr. They fill their gaps from its sandbox.
func newLanes(ctx context.Context, r *request, s *streams, w io.Writer, from wire.Offsets) (stdout, stderr *lane) {
	stdout, stderr = &lane{ctx: ctx, w: w, next: from.Stdout}, &lane{ctx: ctx, w: s.stderr, next: from.Stderr}
	if s.mayRunCode() {
		stdout.fetch = func(ctx context.Context, into *refill) (*Result, error) {
			return controller{r}.readKept(ctx, wire.Offsets{Stdout: into.at, Stderr: pastAnyOutput}, into, nil)
		}
		stderr.fetch = func(ctx context.Context, into *refill) (*Result, error) {
			return controller{r}.readKept(ctx, wire.Offsets{Stdout: pastAnyOutput, Stderr: into.at}, nil, into)
		}
	}
	return stdout, stderr
}

// fill gets the bytes up to an offset from the sandbox, as far as that has them. Each
// read goes on where the last broke off, so neither a slow writer nor a restart loses any.
func (l *lane) fill(until int64) {
	for failures := 0; l.next < until && l.fetch != nil && l.w != nil && l.err == nil && l.ctx.Err() == nil; {
		from := l.next
		read, err := l.fetch(l.ctx, &refill{lane: l, at: from, until: until})
		if l.next > from {
			failures = 0
			continue
		}
		failures++
		if failures == keptTries || !isTransient(read, err) {
			l.why = cmp.Or(l.why, err)
			return
		}
		select {
		case <-time.After(keptPause):
		case <-l.ctx.Done():
		}
	}
}

// isTransient reports whether a read that brought nothing is worth another try. One that
// completed is, since a worker answers so if it takes the job for one that has yet to start.
func isTransient(read *Result, err error) bool {
	code := wire.CodeOf(err)
	return err == nil || read.Status == wire.StatusInterrupted || code == wire.CodeQuotaExceeded || code == wire.CodeProviderUnavailable ||
		code == wire.CodeFleetUnavailable
}

// A refill passes one read of kept output on to a lane, up to an offset or the read's first gap.
type refill struct {
	lane      *lane
	at, until int64
	// begun says that bytes have come, and broken that a gap has followed them.
	begun, broken bool
}

// refillFrom returns a refill with no end, or nil if the lane has no writer.
func (l *lane) refillFrom(offset int64) io.Writer {
	if l.w == nil {
		return nil
	}
	return &refill{lane: l, at: offset, until: pastAnyOutput}
}

func (r *refill) Write(p []byte) (int, error) {
	if !r.broken {
		r.lane.compare(p, r.at)
		r.lane.write(p[:max(0, min(int64(len(p)), r.until-r.at))], min(r.at, r.until))
	}
	r.begun, r.at = true, r.at+int64(len(p))
	return len(p), nil
}

// skip takes a gap at the start for bytes that the sandbox lacks, since a result would have had
// them. A later one may be only the channel's, so it is left for the next read.
func (r *refill) skip(n int64) { r.broken, r.at = r.begun, r.at+n }
