package schedule

import (
	"sync/atomic"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Entry is a request's place in its session's schedule, from its arrival to its result.
// Its fields do not change once it has been added, and its methods are safe for concurrent use.
type Entry struct {
	// Request lacks its body if it is Shelved, to save memory, or Unreadable, for want of its protocol or its key.
	Request             *admission.Request
	Shelved, Unreadable bool
	// Groups are the request's, for those that control its job.
	Groups []string
	// Source is what the sandbox is made from, if this request makes it.
	Source admission.Source
	// Listing is set for a job that `jobs` shows.
	Listing *wire.JobInfo

	Traits   Traits
	Deadline *Deadline
	Usage    *capacity.Usage
	Report   report.Report
	// Withdraw gives the request a result, unless it has been claimed by then. It does not block.
	Withdraw func(*wire.Result)

	// Checked is set when its turn has come and it may run, and HeldUp when it then waits for capacity.
	Checked, HeldUp, Started *event.Latch
	// Settled is set when it needs nothing more from this worker.
	Settled *event.Latch

	pid       atomic.Int64
	cancelled *event.Latch
	reason    atomic.Pointer[*wire.Error]
}

// NewEntry returns the entry of a request that has just been read.
func NewEntry(r *admission.Request, traits Traits) *Entry {
	return &Entry{
		Request: r, Unreadable: r.Body == nil, Traits: traits, Deadline: &Deadline{rule: r.Deadline, at: r.Deadline.Signed},
		Checked: event.NewLatch(), HeldUp: event.NewLatch(), Started: event.NewLatch(), Settled: event.NewLatch(), cancelled: event.NewLatch(),
	}
}

// SetRunning says that a concurrent job's process has started. That frees the
// session's turn and the job's permits: from here on its sandbox bounds it.
func (e *Entry) SetRunning(pid int) {
	e.pid.Store(int64(pid))
	e.Usage.StopRunning()
	e.Started.Set()
}

// Cancel ends the request, whether or not it has started. With a reason it then counts as refused or failed.
func (e *Entry) Cancel(reason *wire.Error) {
	if !e.reason.CompareAndSwap(nil, &reason) {
		return
	}
	e.cancelled.Set()
	if !e.Started.IsSet() {
		e.Withdraw(e.CancelledResult())
	}
}

// Cancelled is closed by Cancel.
func (e *Entry) Cancelled() <-chan struct{} { return e.cancelled.Done() }

// CancelReason returns the first reason that Cancel was given, or nil.
func (e *Entry) CancelReason() *wire.Error {
	if reason := e.reason.Load(); reason != nil {
		return *reason
	}
	return nil
}

// CancelledResult is that of a request that was cancelled before it started.
func (e *Entry) CancelledResult() *wire.Result {
	if reason := e.CancelReason(); reason != nil {
		return admission.Refused(reason)
	}
	return &wire.Result{Status: wire.StatusCancelled}
}
