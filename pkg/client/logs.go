package client

import (
	"bytes"
	"cmp"
	"context"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// readLogs implements Task.Logs.
func readLogs(ctx context.Context, r *request, s *streams, from wire.Offsets) (*Result, wire.Offsets, error) {
	fail := func(err error) (*Result, wire.Offsets, error) {
		result, err := r.pending().failed(err)
		return result, from, err
	}
	stored, err := r.fetch(ctx)
	if err != nil {
		return fail(err)
	}
	result, running := r.pending(), stored == nil
	if running {
		stored = &wire.Result{}
	} else {
		result = r.finished(stored)
		if err := r.fetchOutputs(ctx, stored, result); err != nil {
			return fail(err)
		}
	}

	stdout, stderr := newLanes(ctx, r, s, s.stdout, from)
	stdout.begin(stored.Stdout)
	stderr.begin(stored.Stderr)
	read := &Result{}
	if running || hasGap(stored.Stdout, from.Stdout) || hasGap(stored.Stderr, from.Stderr) {
		read, err = controller{r}.send(ctx, wire.ExecutionRequest{Op: wire.OpLogs, From: &from}, stdout.refillFrom(from.Stdout), stderr.refillFrom(from.Stderr))
		if err != nil && (read.Status != wire.StatusRefused || running && wire.CodeOf(err) != wire.CodeNotFound) {
			return fail(err)
		}
		if running && read.Status == wire.StatusTimedOut && len(read.Stdout)+len(read.Stderr) == 0 { // which must not pass for a job that is silent
			return fail(wire.Errorf(wire.CodeSessionUnavailable, "the sandbox did not answer in time, and may have been restarted; the task's result says what became of the job"))
		}
	}
	result.Stdout, result.StdoutDropped = longer(read.Stdout, read.StdoutDropped, stored.Stdout, from.Stdout)
	result.Stderr, result.StderrDropped = longer(read.Stderr, read.StderrDropped, stored.Stderr, from.Stderr)
	next := wire.Offsets{
		Stdout: from.Stdout + int64(len(result.Stdout)) + result.StdoutDropped,
		Stderr: from.Stderr + int64(len(result.Stderr)) + result.StderrDropped,
	}
	if err := cmp.Or(completeBoth(stdout, stderr, stored), stdout.reach(next.Stdout), stderr.reach(next.Stderr)); err != nil {
		return fail(err)
	}

	s.from, result.StdoutLost, result.StderrLost = next, stdout.lost, stderr.lost
	err = undeliveredOutput(result, stdout, stderr)
	if err != nil {
		result, err = result.undelivered(err)
	}
	return result, next, cmp.Or(err, result.Err())
}

// longer returns what a read brought of a stream, or if that ends sooner what a result holds from an offset on.
func longer(read []byte, dropped int64, o *wire.Output, from int64) ([]byte, int64) {
	if o == nil || from+int64(len(read))+dropped >= tailOffset(o)+int64(len(o.Tail)) {
		return read, dropped
	}
	var held bytes.Buffer
	l := lane{w: &held, next: from}
	l.write(o.Head, 0)
	l.write(o.Tail, tailOffset(o))
	return held.Bytes(), l.lost
}
