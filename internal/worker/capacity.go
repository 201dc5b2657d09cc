package worker

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// waitingAfter is how long a job may be held up before it counts as waiting.
const waitingAfter = 250 * time.Millisecond

// Why a job stops waiting for capacity.
var (
	errWithdrawn = errors.New("the request was cancelled or expired while it waited")
	errHalting   = errors.New("the worker is halting")
)

// awaitCapacity takes a job through its tenant's quota, worker.max_sandboxes and
// worker.concurrency. In that order no wait can deadlock, and a tenant that is
// at its quota holds nothing that another needs.
func (s *session) awaitCapacity(ctx context.Context, j *job) error {
	free := j.heading.Op.Controls() // of quotas, which must not keep a job from being stopped
	if !free {
		if err := s.awaitShare(ctx, j); err != nil {
			return err
		}
	}
	if s.seat == nil {
		s.seat = s.room.ask(j.party())
	}
	if err := j.await(ctx, s.seat.granted, nil); err != nil {
		if s.alone() && s.seat != nil && !closed(s.seat.granted) {
			s.leaveSeat()
		}
		return err
	}
	if !free {
		if err := s.awaitConcurrency(ctx, j); err != nil {
			return err
		}
	}
	if s.seat == nil { // another job has stopped the sandbox meanwhile
		s.seat = s.room.squeezeIn()
	}
	return nil
}

func (s *session) awaitConcurrency(ctx context.Context, j *job) error {
	if j.concurrency == nil {
		j.concurrency = s.concurrency.ask(j.party())
	}
	err := j.await(ctx, j.concurrency.granted, nil)
	if err == nil {
		j.countRunning()
	}
	return err
}

// awaitShare lets the session's seat be taken meanwhile, whenever none of its jobs is using it.
func (s *session) awaitShare(ctx context.Context, j *job) (err error) {
	if j.share == nil {
		j.share = s.tenant.share.ask(j.party())
	}
	s.overQuota++
	defer func() { s.overQuota-- }()
	unused := func() bool { return s.seat != nil && closed(s.seat.granted) && s.overQuota == len(s.serving) }
	for err == nil && !closed(j.share.granted) {
		if unused() {
			s.seat.offer()
		}
		while, cancel := context.WithTimeout(ctx, 2*waitingAfter)
		err = j.await(ctx, j.share.granted, while.Done())
		if cancel(); s.seat != nil && !s.seat.keep() && unused() && err == nil {
			err = s.rest(ctx)
		}
	}
	return cmp.Or(err, context.Cause(ctx))
}

// await waits for either of two things.
func (j *job) await(ctx context.Context, ready, other <-chan struct{}) (err error) {
	if !closed(ready) {
		j.session.away(func() { err = j.wait(ctx, ready, other) })
	}
	return err
}

func (j *job) wait(ctx context.Context, ready, other <-chan struct{}) error {
	s := j.session
	for late := time.After(waitingAfter); ; {
		select {
		case <-ready:
			return nil
		case <-other:
			return nil
		case <-late:
			j.heldUp.set()
			if refusal := s.tenant.startWaiting(j.ticket); refusal != nil {
				s.withdraw(j.ticket, refused(refusal))
			}
		case <-j.settled.done:
			return errWithdrawn
		case <-s.halting:
			return errHalting
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// squeezeIn counts a job that is running already, and so cannot wait.
func (j *job) squeezeIn() {
	j.leaveGates()
	j.share, j.concurrency = j.session.tenant.share.squeezeIn(), j.session.concurrency.squeezeIn()
	j.countRunning()
}

func (j *job) countRunning() {
	if s := j.session; !j.counted {
		j.counted = true
		s.tenant.stopWaiting(j.ticket)
		s.tenant.countRunning(1)
		s.metrics.waited.WithLabelValues(j.place.Tenant).Observe(time.Since(j.arrived).Seconds())
	}
}

func (j *job) leaveGates() {
	j.concurrency.leave()
	j.share.leave()
	if j.share, j.concurrency = nil, nil; j.counted {
		j.counted = false
		j.session.tenant.countRunning(-1)
	}
}
