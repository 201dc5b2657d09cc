package worker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A job runs aside if it lasts (a background job, a shell, a forwarded port) or
// controls another. It takes the same pipeline as any, in a goroutine of its own.
const (
	defaultBackgroundTimeout = 8 * time.Hour
	// maxLasting of them can be open in a session, and maxAsides with those that control them.
	maxLasting, maxAsides = 64, 256
	listedCommandBytes    = 200
)

// describe keeps what others need of a request, which may be shelved.
func (t *ticket) describe(message []byte) {
	r := t.request
	if t.unread = r == nil; t.unread {
		return
	}
	t.aside, t.outOfTurn, t.groups = r.Aside(), !takesTurn(r), r.Groups
	if r.Lasting() {
		t.listing = &wire.JobInfo{
			ID: t.id, Session: r.Session, Op: r.Op, Command: audit.Summary(r, listedCommandBytes),
			Issued: t.envelope.Issued, Request: t.hash, Work: t.origin.Work, Message: wire.MessageDigest(message),
		}
	}
}

// takesTurn reports whether r waits for its session's turn.
func takesTurn(r *wire.ExecutionRequest) bool {
	return r.Op != wire.OpCancel && !r.Op.IsQuery() && r.Op != wire.OpJobs && !r.DryRun && (r.Background || !r.Aside())
}

// checkAsides needs s.mu.
func (s *session) checkAsides(t *ticket) *wire.Error {
	if !t.aside || t.inherited {
		return nil
	}
	lasting := 0
	for other := range s.asides {
		if other.listing != nil {
			lasting++
		}
	}
	if len(s.asides) < maxAsides && (t.listing == nil || lasting < maxLasting) {
		return nil
	}
	return queue.OverQuota("a session can have %d background jobs, shells and forwarded ports, and %d requests out of turn in all; "+
		"nothing ran, and trying again can help once one has ended", maxLasting, maxAsides)
}

// startAside gives a background job the turn, until it has started.
func (s *session) startAside(ctx context.Context, t *ticket) error {
	over := make(chan struct{})
	s.spawn(func(ctx context.Context) error {
		defer close(over)
		return s.serveAside(ctx, t)
	})
	return s.awaitEither(ctx, t.started.done, over)
}

func (s *session) serveAside(ctx context.Context, t *ticket) error {
	if t.heading.Op.Controls() {
		if result := s.awaitTarget(ctx, t); result != nil {
			if settled, err := s.preempt(ctx, t, result); err != nil {
				return err
			} else if settled { // or else an earlier owner has claimed it
				s.settle(t)
			}
		}
	} else if t.outOfTurn {
		s.awaitEarlier(ctx, t)
	}
	s.desk.Lock()
	defer s.desk.Unlock()
	if ctx.Err() != nil || closed(s.halting) || t.settled.isSet() {
		return nil
	}
	return s.serve(ctx, t)
}

// awaitTarget waits for the job that a request controls to start. It returns the request's result, if that needs no sandbox.
func (s *session) awaitTarget(ctx context.Context, t *ticket) *wire.Result {
	s.mu.Lock()
	target := s.open[queue.SlotOfID(t.request.Target)]
	s.mu.Unlock()
	logs := t.heading.Op == wire.OpLogs
	switch {
	case logs && (target == nil || s.repeatsEndedJob(ctx, target)):
		return nil
	case target == nil, target.heading.Op.Controls():
		return refused(wire.Errorf(wire.CodeNotFound, "the job is not running; its result tells how it ended"))
	case !target.isTarget(t.request.TargetHash):
		return refused(queue.IDConflict(target.id))
	case logs && !target.started.isSet() && !target.inherited:
		return &wire.Result{Status: wire.StatusCompleted}
	}
	t.request.Groups = target.groups // a task's handle does not hold them
	select {
	case <-target.started.done:
	case <-target.settled.done:
	case <-t.settled.done:
	case <-ctx.Done():
	}
	return nil
}

// freeTurn also frees the job's place among those that run. What bounds it from here on is its sandbox.
func (j *job) freeTurn(pid int) {
	j.pid.Store(int64(pid))
	j.leaveGates()
	j.started.set()
}

func (s *session) openAsides() []*ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.asides), func(a, b *ticket) int { return cmp.Compare(a.seq, b.seq) })
}

// unsettledAsides gives both numbers that a sandbox may know each by.
func (s *session) unsettledAsides() (seqs []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.open {
		if t.aside || t.unread {
			seqs = append(seqs, t.seq, t.timeSeq())
		}
	}
	return seqs
}

func (s *session) listJobs() (jobs []wire.JobInfo) {
	for _, t := range s.openAsides() {
		if t.listing != nil {
			info := *t.listing
			info.Pid = int(t.pid.Load())
			jobs = append(jobs, info)
		}
	}
	return jobs
}
