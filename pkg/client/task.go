package client

import (
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// Events can be lost, so a waiting client also polls, less and less often.
	firstPoll, slowestPoll = 200 * time.Millisecond, 2 * time.Second
	// outagePatience is how long a client that is waiting bears with a fleet that is down.
	outagePatience = 20 * time.Second
)

// A Task is a request that has been accepted. Cancel, Signal, Write, CloseInput and
// Resize may be called during Wait; Wait, Poll and Logs must not overlap.
type Task struct {
	client  *Client
	ref     reference
	message []byte // until it is submitted
	// mayBeRetry says that it was sent from here, under an id of the caller's.
	mayBeRetry bool
	// first is set once the task is known to be a retry.
	first atomic.Pointer[firstRequest]

	early *queue.Watch // from before that, if it is set

	op             wire.Op
	input          func() (io.ReadCloser, error) // nil unless input is streamed
	files          localFiles                    // of a Put or a Get
	stdout, stderr io.Writer
	progress       func(message string)
	transferred    func(done, total int64)
	inputSize      int64 // of a Put
	background     bool
	from           wire.Offsets // where the writers are to start
	shown          string       // the latest progress, which the worker repeats
}

// Task returns the task with this handle, which must be one of this agent's.
// stdout and stderr may be nil; otherwise Wait writes the job's output to them,
// live if it is still running.
func (c *Client) Task(handle string, stdout, stderr io.Writer) (*Task, error) {
	ref, err := parseHandle(handle, c.creds.Record)
	if err != nil {
		return nil, err
	}
	return &Task{client: c, ref: ref, stdout: stdout, stderr: stderr}, nil
}

// Handle returns the opaque text that Client.Task takes, in any process.
func (t *Task) Handle() string { return t.ref.handle() }

// OnProgress sets what Options.Progress does, for a Task that came from a handle.
func (t *Task) OnProgress(show func(message string)) { t.progress = show }

func (t *Task) showProgress(sealed []byte) {
	p, err := t.client.creds.Trust.OpenProgress(sealed)
	if err == nil && t.progress != nil && p.Scope == t.ref.scope && p.ID == t.ref.id && p.Message != t.shown {
		t.shown = p.Message
		t.progress(p.Message)
	}
}

// User returns the end user that the request acted for, if any.
func (t *Task) User() string { return t.ref.user }

// Poll returns the result if there is one, and else a pending one. Its contract is
// that of Do. One that returns a final result counts as the Task's Wait.
func (t *Task) Poll(ctx context.Context) (*Result, error) {
	var stored *wire.Result
	if err := t.client.persist(ctx, askPatience, func() (err error) {
		stored, _, err = t.fetch(ctx)
		return err
	}); err != nil {
		return t.failure(err)
	}
	if stored == nil {
		return t.pending(), nil
	}
	return t.Wait(ctx)
}

// Wait returns the result, with the contract of Do. It may be called once.
func (t *Task) Wait(ctx context.Context) (*Result, error) {
	if watch := t.early; watch != nil {
		t.early = nil
		defer watch.Close()
		return t.wait(ctx, watch, false)
	}
	watch, err := t.watch()
	if err != nil {
		return t.failure(err)
	}
	defer watch.Close()
	return t.wait(ctx, watch, true)
}

func (t *Task) watch() (*queue.Watch, error) {
	watch, err := t.client.queue.Watch(t.ref.scope, queue.SlotOfID(t.ref.id), t.ref.forgery)
	if err != nil {
		return nil, cmp.Or(t.client.closedError(), t.client.conn.ShutOut(), err)
	}
	return watch, nil
}

func (t *Task) wait(ctx context.Context, watch *queue.Watch, fetchNow bool) (*Result, error) {
	sink, err := t.newReceiver()
	if err != nil {
		return t.failure(wire.AsError(err, wire.CodeLocalIO))
	}
	defer sink.discard()
	live := t.follow(ctx, sink)
	defer live.stop()

	stored, err := t.await(ctx, watch, fetchNow, live.start)
	if err != nil {
		return t.failure(err)
	}
	result := t.result(stored)
	err = live.finish(stored, result)
	if err == nil && result.Status == wire.StatusCompleted {
		err = sink.deliver(stored, result)
	}
	if err == nil {
		err = t.fetchOutputs(ctx, stored, result)
	}
	switch {
	case err == nil:
		return result, result.Err()
	case ctx.Err() != nil: // the caller has not had all of the result
		return t.pending(), contextError(ctx)
	}
	return result.undelivered(err)
}

// await returns the verified result, and calls started when it sees a claim.
func (t *Task) await(ctx context.Context, watch *queue.Watch, fetchNow bool, started func()) (*wire.Result, error) {
	began, interval := time.Now(), firstPoll
	poll := time.NewTimer(interval)
	defer poll.Stop()
	if fetchNow {
		poll.Reset(0)
	}
	for {
		select {
		case <-ctx.Done():
			return nil, contextError(ctx)

		case <-t.client.closed:
			return nil, ErrClosed

		case event := <-watch.Events:
			// Anyone in the tenant can send an event, so only what is stored counts against a request.
			switch {
			case event.Progress != nil:
				t.showProgress(event.Progress)
			case event.Claim == nil:
				if result, err := t.client.verify(t.ref, event.Result); err == nil {
					return result, nil
				}
			case t.ref.names(event.Claim.Request):
				started()
			default:
				poll.Reset(0)
			}

		case <-poll.C:
			var result *wire.Result
			var claimed bool
			err := t.client.persist(ctx, outagePatience, func() (err error) {
				if result, claimed, err = t.fetch(ctx); result == nil && err == nil {
					_, err = t.client.askAdverts(ctx, false) // is anybody there to wait for?
				}
				if local := t.client.local; err != nil && local != nil && local.StoppedSince(began) {
					return wire.Errorf(wire.CodeFleetUnavailable, "the local fleet was stopped") // on purpose, so we do not revive it
				}
				return err
			})
			if result != nil || err != nil {
				return result, err
			}
			if claimed {
				started()
			}
			poll.Reset(interval)
			interval = min(2*interval, slowestPoll)
		}
	}
}

// fetch makes one try at reading the result, and returns nil if there is none yet.
func (t *Task) fetch(ctx context.Context) (result *wire.Result, claimed bool, err error) {
	for _, slot := range []queue.Slot{queue.SlotOfID(t.ref.id), t.ref.forgery} {
		state, err := t.client.queue.Fetch(ctx, t.ref.scope, slot)
		switch {
		case err != nil:
			return nil, false, err
		case state.Claim != nil:
			return t.judgeClaim(state.Claim), true, nil
		case !state.Empty():
			result, err = t.client.verify(t.ref, state.Result)
			return result, false, err
		}
	}
	purged, err := t.client.queue.PurgedBefore(ctx, t.ref.scope)
	if t.ref.issued < purged || time.Since(t.ref.issued.Time()) > queue.LogAge {
		return &wire.Result{Status: wire.StatusInterrupted, Error: wire.Errorf(wire.CodeNotFound,
			"the task has no stored result: its session was purged, or it is older than results are kept; the job may have run")}, false, nil
	}
	return nil, false, err
}

// judgeClaim returns nil if the claimed job is ours and can still get a result.
func (t *Task) judgeClaim(claim *queue.Claim) *wire.Result {
	switch {
	case !t.acceptClaim(claim):
		return t.ref.conflict(claim.Node, claim.Request, claim.Origin)
	case time.Since(t.ref.issued.Time()) > queue.LogAge+claim.Timeout.Duration():
		return &wire.Result{Status: wire.StatusInterrupted, Worker: claim.Node, Error: &wire.Error{
			Code:    wire.CodeSessionUnavailable,
			Message: "the job's worker stayed away until the request had left the log; it may have run in part or in full, so check its effects",
		}}
	}
	return nil
}
