// Package job is what stands between the claim loop and the operations: a request whose turn has come,
// the steps that an operation offers, and the checks and waits that come before any of them runs.
package job

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// heldUpAfter is how long a job may wait for capacity before it counts as waiting.
	heldUpAfter = 250 * time.Millisecond
	// repeatProgress is how often the latest progress is sent again, for whoever has begun to wait since.
	repeatProgress = time.Second
	// MaxAttempts caps the runs of a retry-safe job, which may be what kills its sandbox.
	MaxAttempts = 3
)

// A Job is a request whose turn has come. One goroutine serves it, and closes it.
type Job struct {
	Services *Services
	Session  *Session
	Entry    *schedule.Entry
	// Request is the entry's, with its body read again if that was shelved. Report is of this Request.
	Request *admission.Request
	Report  report.Report

	// Claim is the one that is stored, or about to be.
	Claim *queue.Claim
	// Connection is set by Acquire, if the job needs the sandbox.
	Connection *sandbox.Connection

	use   *sandbox.Use
	unpin func()
	// counted says that the metrics have its wait.
	counted bool
}

// Check repeats the parts of admission that can change while a request waits. A *wire.Error refuses it.
func (j *Job) Check(ctx context.Context) error {
	r, log := j.Request, j.Session.Log
	if r.Refusal != nil {
		return r.Refusal
	}
	if err := checkPurge(ctx, r, log); err != nil {
		return err
	}
	if refusal := checkRecord(r, j.Entry.Traits, log.Record(), log.AskedNetwork(r.Seq)); refusal != nil {
		return refusal
	}
	if err := sandbox.CheckSource(ctx, j.Services.Host.Snapshots, r, log.Record().Sandbox); err != nil {
		return err
	}
	key, err := j.Services.Admitter.Keys.AgentKey(ctx, r.Place, r.Envelope.Key)
	if err != nil {
		return err
	}
	return errors.Join(key.CheckTime(r.Received()), key.Permits(r.Heading), asError(j.Entry.Deadline.Check(time.Now())))
}

// asError keeps a nil refusal from becoming an error that is not nil.
func asError(refusal *wire.Error) error {
	if refusal == nil {
		return nil
	}
	return refusal
}

// Acquire gets all that the job's traits say it needs. A *wire.Error refuses the request.
func (j *Job) Acquire(ctx context.Context) error {
	traits, owner := j.Entry.Traits, j.Session.Sandbox
	has := j.Session.Log.Record().Sandbox
	exists := has != nil
	if traits.Sandbox == schedule.FirstSandbox && exists {
		traits.Sandbox, traits.Uncounted = schedule.NoSandbox, true
	}
	// What an earlier attempt held is asked for again, in the one order that cannot deadlock.
	j.Entry.Usage.StopRunning()
	j.ReleaseSandbox()
	if traits.Sandbox == schedule.NoSandbox {
		return j.acquireWithoutSandbox(ctx, traits)
	}
	if traits.Sandbox == schedule.ExistingSandbox && !exists {
		return wire.Errorf(wire.CodeNotFound, "the session has no sandbox; run something in it first")
	}
	if !traits.FreesDisk {
		if refusal := owner.CheckDisk(ctx, j.Request.Profile); refusal != nil {
			return refusal
		}
	}
	if traits.Order == schedule.UntilStarted {
		if err := j.Entry.Usage.StartBackground(ctx); err != nil {
			return err
		}
	}
	if err := owner.Reserve(ctx); err != nil {
		return err
	}
	if err := j.awaitCapacity(ctx, traits); err != nil {
		return err
	}
	if has.Base().Pending || !exists && (!j.Entry.Source.IsZero() || j.Request.Profile.Public.Capabilities.DefaultImage != "") {
		if err := j.fetchAndOpen(ctx, traits); err != nil {
			return err
		}
	}
	if err := j.open(ctx, traits); err != nil {
		return err
	}
	if traits.NeedsWorker || !j.Request.Profile.Public.Capabilities.Collects {
		return j.pin(ctx)
	}
	return nil
}

// fetchAndOpen opens a sandbox whose image or snapshots may take long to fetch. Meanwhile the job has no
// permit to run, which other sessions may need, and its default start deadline moves.
func (j *Job) fetchAndOpen(ctx context.Context, traits schedule.Traits) error {
	j.Entry.Usage.StopRunning()
	j.Entry.Deadline.Suspend()
	err := j.open(ctx, traits)
	j.Entry.Deadline.BeginTurn(time.Now())
	if err != nil {
		return err
	}
	j.ReleaseSandbox()
	return j.awaitCapacity(ctx, traits)
}

func (j *Job) acquireWithoutSandbox(ctx context.Context, traits schedule.Traits) error {
	if err := j.awaitCapacity(ctx, traits); err != nil {
		return err
	}
	paused := traits.AtRest && sandbox.TenureOf(j.Session.Log.Record()).Paused(time.Now())
	if !traits.SetsLifetime && !traits.SetsCredential && !traits.Destroys && !traits.Apart && !paused { // the end of the lifetime must cancel it, and not widen its network
		var err error
		if j.use, err = j.Session.Sandbox.Watch(ctx, j.cancel); err != nil {
			return err
		}
	}
	if err := j.authorize(ctx); err != nil || !traits.NeedsWorker {
		return err
	}
	return j.pin(ctx)
}

// awaitCapacity takes the job through its tenant's quota, worker.max_sandboxes and worker.concurrency.
// In that order no wait can deadlock, and a tenant that is at its quota holds nothing that another needs.
func (j *Job) awaitCapacity(ctx context.Context, traits schedule.Traits) (err error) {
	usage, owner := j.Entry.Usage, j.Session.Sandbox
	if !traits.Uncounted && !event.Closed(usage.RequestShare()) {
		resume := owner.Yield()
		err = j.await(ctx, usage.RequestShare())
		resume()
	}
	if err == nil && traits.Sandbox != schedule.NoSandbox {
		j.use, err = owner.Acquire(ctx, j.Request.Party(), j.cancel)
	}
	if err == nil && j.use != nil {
		err = j.await(ctx, j.use.Granted)
	}
	if err != nil || traits.Uncounted {
		return err
	}
	if err := j.await(ctx, usage.RequestConcurrency()); err != nil {
		return err
	}
	j.countRunning()
	return nil
}

func (j *Job) await(ctx context.Context, granted <-chan struct{}) error {
	if event.Closed(granted) {
		return nil
	}
	select {
	case <-granted:
	case <-ctx.Done():
	case <-time.After(heldUpAfter):
		j.Entry.HeldUp.Set()
		if refusal := j.Entry.Usage.StartWaiting(); refusal != nil {
			return refusal
		}
	}
	return event.Await(ctx, granted, nil)
}

func (j *Job) cancel() { j.Entry.Cancel(nil) }

func (j *Job) countRunning() {
	if j.Entry.Usage.StartRunning() && !j.counted {
		j.counted = true
		j.Services.Reporter.Metrics.Waited(j.Request)
	}
}

func (j *Job) authorize(ctx context.Context) error {
	if j.Request.Key.Role == wire.RoleOperator || j.Entry.Traits.ReadsResult {
		return nil
	}
	return asError(j.Session.Sandbox.Authorize(ctx, j.Request))
}

func (j *Job) open(ctx context.Context, traits schedule.Traits) (err error) {
	owner := j.Session.Sandbox
	created := j.Session.Log.Record().Sandbox == nil
	if created { // the one that it was checked against may have ended while it waited
		if err := j.Check(ctx); err != nil {
			return err
		}
		if err := owner.Reserve(ctx); err != nil {
			return err
		}
	}
	if err := j.authorize(ctx); err != nil {
		return err
	}
	j.Connection, err = owner.Open(ctx, sandbox.Need{Request: j.Request, Source: j.Entry.Source, AsItIs: traits.Sandbox == schedule.ExistingSandbox, Opening: j.opening})
	if err != nil {
		return err
	}
	return j.Session.Notices.Add(ctx, j.Services.FilesElsewhere(ctx, j.Request, created))
}

// opening keeps whoever waits told while the provider opens the sandbox, which may take minutes to pull an image.
func (j *Job) opening() (progress func(string), done func()) {
	span, began := j.Report.StartSpan("sandyard.open"), time.Now()
	opened := make(chan struct{})
	var latest atomic.Pointer[[]byte]
	announce := func() {
		if sealed := latest.Load(); sealed != nil {
			j.Session.Log.Announce(j.Request.Slot, *sealed)
		}
	}
	go func() {
		for {
			select {
			case <-time.After(repeatProgress):
				announce()
			case <-opened:
				return
			}
		}
	}()
	progress = func(message string) {
		latest.Store(new(j.Report.Progress(message)))
		announce()
	}
	return progress, func() {
		close(opened)
		span.End()
		j.Services.Reporter.Metrics.Opened(j.Request.Profile.Config.Name, time.Since(began))
	}
}

// pin keeps the session here for a job that a successor could not collect whole.
// If the session or the worker is about to go, it waits for that, and the job is left for the successor.
func (j *Job) pin(ctx context.Context) error {
	if j.unpin != nil {
		return nil
	}
	remove, allowed := j.Services.Pins.add()
	unpinSession, leaving := j.Session.Pin()
	unpin := func() {
		unpinSession()
		remove()
	}
	if leaving || !allowed {
		unpin()
		return event.Await(ctx, nil, nil)
	}
	j.unpin = unpin
	return nil
}

// ForceAcquire counts a job that an earlier owner has started in the sandbox, and that cannot wait.
func (j *Job) ForceAcquire() {
	j.Entry.Checked.Set()
	j.Entry.HeldUp.Set()
	j.Entry.Usage.ForceAcquire()
	if j.Entry.Traits.Order == schedule.UntilStarted {
		j.Entry.Usage.ForceBackground()
	}
	j.countRunning()
	if j.use == nil {
		j.use = j.Session.Sandbox.ForceAcquire(j.cancel)
	}
}

// MayRunAgain reports whether a job that was lost under its claim can have another attempt.
func (j *Job) MayRunAgain() bool {
	r := j.Request
	return r.Refusal == nil && !event.Closed(j.Entry.Cancelled()) && r.Body.RetrySafe && !r.Body.StreamInput && j.Claim.Attempt < MaxAttempts
}

// ReleaseSandbox ends the job's use of the sandbox, if it has one.
func (j *Job) ReleaseSandbox() {
	if j.use != nil {
		j.Session.Sandbox.Release(j.use)
		j.use, j.Connection = nil, nil
	}
}

// Close frees all that the job holds.
func (j *Job) Close(ctx context.Context) {
	j.Entry.Usage.StopRunning()
	j.ReleaseSandbox()
	if j.unpin != nil {
		_ = j.Session.Sandbox.AwaitRestart(ctx) // a hand-over would cut short one that the result tells of
		j.unpin()
	}
	if j.Claim != nil {
		j.Report.EndSpan()
	}
}
