package client

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Logs does not wait for the job. It is Poll with only the output from some
// offsets on, which a pending result has too, and returns the offsets to go on from.
// The Task's writers get all of it, and a later Wait gives them the rest.
//
// A background job's sandbox keeps the last 64 MiB of each stream. Of another job there is what a result would hold.
func (t *Task) Logs(ctx context.Context, from wire.Offsets) (*Result, wire.Offsets, error) {
	var stored *wire.Result
	if err := t.client.persist(ctx, askPatience, func() (err error) {
		stored, _, err = t.fetch(ctx)
		return err
	}); err != nil {
		result, err := t.failure(err)
		return result, from, err
	}
	result := t.pending()
	if stored != nil {
		result = t.result(stored)
		if err := t.fetchOutputs(ctx, stored, result); err != nil {
			failure, err := t.failure(err)
			return failure, from, err
		}
	}
	if stored == nil || hasGap(stored.Stdout, from.Stdout) || hasGap(stored.Stderr, from.Stderr) {
		read, err := t.order(ctx, wire.ExecutionRequest{Op: wire.OpLogs, From: &from}, t.stdout, t.stderr)
		switch {
		case err == nil:
			return t.withOutput(result, read, from)
		case read.Status != wire.StatusRefused, stored == nil && wire.CodeOf(err) != wire.CodeNotFound:
			failure, err := t.failure(err)
			return failure, from, err
		}
	}
	stored = cmp.Or(stored, &wire.Result{})
	var read Result
	read.Stdout, read.StdoutDropped = replay(stored.Stdout, from.Stdout, t.stdout)
	read.Stderr, read.StderrDropped = replay(stored.Stderr, from.Stderr, t.stderr)
	read.StdoutLost, read.StderrLost = read.StdoutDropped, read.StderrDropped
	return t.withOutput(result, &read, from)
}

func hasGap(o *wire.Output, from int64) bool {
	return o != nil && o.Dropped > 0 && from < int64(len(o.Head))+o.Dropped
}

// replay returns what a result holds of a stream from an offset on, and also writes it to w if there is one.
func replay(o *wire.Output, from int64, w io.Writer) (kept []byte, dropped int64) {
	var buf bytes.Buffer
	l := lane{w: &buf, next: from}
	if l.complete(o); w != nil && buf.Len() > 0 {
		_, _ = w.Write(buf.Bytes()) // the caller has it in the result too
	}
	return buf.Bytes(), l.lost
}

func (t *Task) withOutput(r, read *Result, from wire.Offsets) (*Result, wire.Offsets, error) {
	r.Stdout, r.StdoutDropped, r.StdoutLost = read.Stdout, read.StdoutDropped, read.StdoutLost
	r.Stderr, r.StderrDropped, r.StderrLost = read.Stderr, read.StderrDropped, read.StderrLost
	t.from = wire.Offsets{Stdout: from.Stdout + int64(len(r.Stdout)) + r.StdoutDropped, Stderr: from.Stderr + int64(len(r.Stderr)) + r.StderrDropped}
	return r, t.from, r.Err()
}
