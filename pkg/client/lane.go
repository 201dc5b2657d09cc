package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A lane writes each byte of one stream once and in order, and counts those
// that it never got. After its writer has failed, it discards.
type lane struct {
	// ctx bounds the filling of gaps.
	ctx        context.Context
	w          io.Writer
	next, lost int64
	err        error
	moved      func(next int64)

	// fetch, if set, reads what the job's sandbox has kept, and why is the reason that it failed.
	fetch func(context.Context, *refill) (*Result, error)
	why   error
	// signed is the stream in the job's result, once there is one, and altered says that the sandbox's copy differs.
	signed  *wire.Output
	altered bool
}

func (l *lane) WriteAt(p []byte, offset int64) (int, error) {
	if err := l.reach(offset); err != nil {
		return 0, err
	}
	l.write(p, offset)
	return len(p), nil
}

// reach fills any gap before an offset, and counts the rest as lost. It fails only if the lane's context ends.
func (l *lane) reach(offset int64) error {
	l.fill(offset)
	if offset > l.next && l.w != nil && l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	l.write(nil, offset)
	return nil
}

// write takes any gap before p as lost.
func (l *lane) write(p []byte, offset int64) {
	if offset > l.next {
		if l.w != nil {
			l.lost += offset - l.next
		}
		switch w := l.w.(type) {
		case unbroken:
			w.CloseWithError(errBrokenOff)
		case *refill:
			w.skip(offset - l.next)
		}
		l.next = offset
	}
	fresh := p[min(l.next-offset, int64(len(p))):]
	if l.w != nil && l.err == nil && len(fresh) > 0 {
		_, l.err = l.w.Write(fresh)
	}
	l.next += int64(len(fresh))
	if l.moved != nil {
		l.moved(l.next)
	}
}

// begin writes what the lane lacks of the start of a result's stream.
func (l *lane) begin(o *wire.Output) {
	if o != nil {
		l.signed = o
		l.write(o.Head, 0)
	}
}

// complete writes all that the lane lacks of a result's stream.
func (l *lane) complete(o *wire.Output) (err error) {
	if o != nil {
		l.begin(o)
		_, err = l.WriteAt(o.Tail, tailOffset(o))
	}
	return err
}

// completeBoth does not let one writer wait for the other, since one program may read both.
func completeBoth(stdout, stderr *lane, stored *wire.Result) error {
	if !hasGap(stored.Stdout, stdout.next) || !hasGap(stored.Stderr, stderr.next) {
		return cmp.Or(stdout.complete(stored.Stdout), stderr.complete(stored.Stderr))
	}
	var other conc.WaitGroup
	var otherErr error
	other.Go(func() { otherErr = stderr.complete(stored.Stderr) })
	err := stdout.complete(stored.Stdout)
	other.Wait()
	return cmp.Or(err, otherErr)
}

func tailOffset(o *wire.Output) int64 { return int64(len(o.Head)) + o.Dropped }

func hasGap(o *wire.Output, from int64) bool {
	return o != nil && o.Dropped > 0 && from < tailOffset(o)
}

// compare checks bytes from the sandbox against the end that the result has, since later jobs can change the sandbox's copy.
func (l *lane) compare(p []byte, offset int64) {
	if l.signed == nil {
		return
	}
	tail, tailAt := l.signed.Tail, tailOffset(l.signed)
	from, to := max(offset, tailAt), min(offset+int64(len(p)), tailAt+int64(len(tail)))
	if from < to && !bytes.Equal(p[from-offset:to-offset], tail[from-tailAt:to-tailAt]) {
		l.altered = true
	}
}

// undeliveredOutput returns an error unless the writers of both lanes have had every byte, or r has a worse fault to tell.
func undeliveredOutput(r *Result, stdout, stderr *lane) error {
	if err := cmp.Or(stdout.err, stderr.err); err != nil {
		return fmt.Errorf("write the job's output: %w", err)
	}
	if r.Error != nil {
		return nil
	}
	if stdout.altered || stderr.altered {
		return wire.Errorf(wire.CodeOutputLost, "the job's output has been changed in its sandbox since, so the middle of what came is not to be trusted")
	}
	var counts []string
	if stdout.lost > 0 {
		counts = append(counts, fmt.Sprintf("%d bytes of stdout", stdout.lost))
	}
	if stderr.lost > 0 {
		counts = append(counts, fmt.Sprintf("%d bytes of stderr", stderr.lost))
	}
	if counts == nil {
		return nil
	}
	cause := fmt.Sprintf("a sandbox keeps only the last %d MiB of a stream", wire.MaxKeptOutputBytes>>20)
	if why, ok := errors.AsType[*wire.Error](cmp.Or(stdout.why, stderr.why)); ok {
		cause = "they could not be read from the sandbox (" + why.Error() + ")"
	}
	outcome := "has the status " + string(r.Status)
	if r.Status == wire.StatusCompleted {
		outcome = fmt.Sprint("completed with exit code ", r.ExitCode)
	}
	return wire.Errorf(wire.CodeOutputLost, "the job %s, but %s were lost: %s; read such output from the job's start, or have the job write it to a file",
		outcome, strings.Join(counts, " and "), cause)
}
