package client

import (
	"bytes"
	"cmp"
	"context"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Logs does not wait for the job. It is Poll with only the output from some
// offsets on, which a pending result has too, and returns the offsets to go on from.
// The Task's writers get all of it, and a later Wait gives them the rest.
//
// If they miss any, the error has wire.CodeOutputLost, and the offsets are still good.
func (t *Task) Logs(ctx context.Context, from wire.Offsets) (*Result, wire.Offsets, error) {
	fail := func(err error) (*Result, wire.Offsets, error) {
		result, err := t.failure(err)
		return result, from, err
	}
	var stored *wire.Result
	if err := t.client.persist(ctx, askPatience, func() (err error) {
		stored, _, err = t.fetch(ctx)
		return err
	}); err != nil {
		return fail(err)
	}
	result, running := t.pending(), stored == nil
	if running {
		stored = &wire.Result{}
	} else {
		result = t.result(stored)
		if err := t.fetchOutputs(ctx, stored, result); err != nil {
			return fail(err)
		}
	}

	stdout, stderr := t.lanes(ctx, plain{t.stdout}, from)
	stdout.begin(stored.Stdout)
	stderr.begin(stored.Stderr)
	read := &Result{}
	if running || hasGap(stored.Stdout, from.Stdout) || hasGap(stored.Stderr, from.Stderr) {
		var err error
		read, err = t.order(ctx, wire.ExecutionRequest{Op: wire.OpLogs, From: &from}, stdout.refillFrom(from.Stdout), stderr.refillFrom(from.Stderr))
		if err != nil && (read.Status != wire.StatusRefused || running && wire.CodeOf(err) != wire.CodeNotFound) {
			return fail(err)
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

	t.from, result.StdoutLost, result.StderrLost = next, stdout.lost, stderr.lost
	err := undeliveredOutput(result, stdout, stderr)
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
