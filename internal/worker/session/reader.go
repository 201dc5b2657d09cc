package session

import (
	"cmp"
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/op"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// listedCommandBytes is how much of its command `jobs` shows of a job.
const listedCommandBytes = 200

// A reader takes in a session's log, entry by entry, in one goroutine. It answers what cannot run, and schedules the rest.
type reader struct {
	services *job.Services
	shared   *job.Session
	log      Log
	tenant   *capacity.Tenant
	runner   *runner
	handOver *handOver

	expiries schedule.ExpiryTracker
	// naming is the last request with a Source since a destroy, or nil.
	naming *schedule.Entry
	// skipped says that an entry has been left for a successor.
	skipped bool
}

func (r *reader) receive(ctx context.Context, stored *queue.Entry) error {
	request, err := r.services.Admitter.Admit(ctx, stored)
	if err != nil {
		return err
	}
	if duplicate := r.shared.Schedule.Observe(request.Slot); duplicate && !stored.Restored { // the first entry's result answers both
		r.log.Settle(request.Seq)
		return nil
	}
	r.noteNetwork(request)
	e := r.newEntry(request, stored.Message)
	if request.Inherited {
		if settled, err := r.inherit(ctx, e); settled || err != nil {
			return err
		}
	}
	refusal := cmp.Or(r.expiries.Check(e, r.log.Record().Busy.Time()), request.Refusal)
	switch {
	case r.needsNewerWorker(request):
		r.skipped = true
		r.handOver.request(request.Envelope.Protocol)
		return nil
	case r.skipped && request.Heading.Op != wire.OpCancel: // it must not overtake
		return nil
	case refusal != nil:
	case request.Body.Op.IsQuery():
		refusal = wire.Errorf(wire.CodeInvalidRequest, "%s is a query, and does not belong in a session's log", request.Body.Op)
	case e.Traits.Order == schedule.AtOnce:
		r.runner.serveUntilStarted(ctx, e)
		return nil
	default:
		refusal = r.checkQuotas(ctx, e)
	}
	if refusal != nil {
		return r.refuse(ctx, e, refusal)
	}
	r.schedule(e, len(stored.Message))
	return nil
}

func (r *reader) newEntry(request *admission.Request, message []byte) *schedule.Entry {
	e := schedule.NewEntry(request, op.TraitsOf(request))
	seq := request.Seq
	e.Report = r.services.Reporter.For(request, func() func() { return r.log.Hold(seq) })
	e.Usage = r.tenant.NewUsage(request.Party(), e.Traits.StopsWork)
	e.Withdraw = func(result *wire.Result) { r.runner.withdraw(e, result) }
	if e.Unreadable {
		return e
	}
	body := request.Body
	e.Groups = body.Groups
	if body.LongRunning() {
		e.Listing = &wire.JobInfo{
			ID: request.ID, Session: body.Session, Op: body.Op, Command: audit.Summary(body, listedCommandBytes), Argv: wire.StartOfArgv(body.Argv, listedCommandBytes),
			Issued: request.Envelope.Issued, Request: request.Hash, Work: request.Origin.Work, Message: wire.MessageDigest(message),
		}
	}
	return e
}

// noteNetwork must see every entry, in order, whether or not it is refused. See checkNetwork in package job.
func (r *reader) noteNetwork(request *admission.Request) {
	var body struct { // read leniently, since the request may be too new or invalid
		Terms *wire.Terms `msgpack:"terms"`
	}
	switch {
	case request.ID == "":
	case request.Heading.Op == wire.OpDestroy:
		r.log.AskNetwork(request.Seq, nil)
	case request.Heading.Op == wire.OpKeep && wire.Unmarshal(request.Envelope.Body, &body) == nil && body.Terms != nil:
		r.log.AskNetwork(request.Seq, sandbox.NetworkOf(*body.Terms))
	}
}

// inherit looks at what an earlier owner did with an entry, and settles it if that has answered it.
func (r *reader) inherit(ctx context.Context, e *schedule.Entry) (settled bool, err error) {
	state, err := r.services.Admitter.Slots.State(ctx, e.Request.Place, e.Request.Slot)
	switch {
	case err != nil:
		return false, err
	case state.Result != nil:
		r.expiries.NoteResult(e, state, r.log.Record().Busy.Time())
		e.Report.AuditAgain(state)
		r.log.Settle(e.Request.Seq)
		return true, nil
	case e.Request.ClaimedIn(state):
		e.Deadline.Claim()
	}
	return false, nil
}

// needsNewerWorker reports whether a request is too new for this worker, and the session can move to one that serves it.
func (r *reader) needsNewerWorker(request *admission.Request) bool {
	return request.ID != "" && request.Envelope.Protocol > r.services.Admitter.Protocol && r.log.CanMove(request.Heading.Profile, request.Envelope.Protocol)
}

// checkQuotas counts a request as waiting if it passes, and is behind another.
func (r *reader) checkQuotas(ctx context.Context, e *schedule.Entry) *wire.Error {
	behind, refusal := r.shared.Schedule.CheckRoom(e)
	if refusal == nil && !e.Traits.StopsWork && !e.Request.Inherited { // an earlier owner may have let it in
		refusal = r.checkSpace(ctx, e)
	}
	if refusal != nil || !behind {
		return refusal
	}
	return e.Usage.StartWaiting()
}

// checkSpace refuses new work that there may be no room to record.
func (r *reader) checkSpace(ctx context.Context, e *schedule.Entry) *wire.Error {
	if refusal := r.tenant.CheckStorage(ctx); refusal != nil {
		return refusal
	}
	if !e.Traits.FreesDisk && diskspace.Exhausted(r.services.StateDir) {
		return queue.OverQuota("the worker's disk is nearly full, so nothing ran; until it has room, only ls, stat, get, rm, snapshot, restore and destroy work")
	}
	return nil
}

// refuse stores a refusal. If an earlier owner, with other settings or at another time, has claimed the request, it is scheduled to be collected.
func (r *reader) refuse(ctx context.Context, e *schedule.Entry, why *wire.Error) error {
	settled, err := e.Report.StoreIfUnclaimed(ctx, admission.Refused(why))
	if err != nil {
		return err
	}
	if !settled {
		e.Request = e.Request.With(e.Request.Body, why)
		e.Deadline.Claim()
		r.schedule(e, 0)
		return nil
	}
	if why.Code == wire.CodeExpired {
		state, err := r.services.Admitter.Slots.State(ctx, e.Request.Place, e.Request.Slot)
		if err != nil {
			return err
		}
		r.expiries.NoteResult(e, state, r.log.Record().Busy.Time())
	}
	r.log.Settle(e.Request.Seq)
	return nil
}

// chooseSource gives a request that names no image or snapshot those of an earlier one which is still open. Its sender
// counts on them, so it must not get another sandbox if the earlier one fails, is cancelled or is overtaken.
func (r *reader) chooseSource(e *schedule.Entry) {
	if e.Traits.Destroys {
		r.naming = nil
		return
	}
	e.Source = e.Request.Source()
	if e.Source.IsZero() && r.naming != nil && !r.naming.Settled.IsSet() {
		e.Source = r.naming.Source
	}
	if !e.Source.IsZero() && e.Request.Refusal == nil {
		r.naming = e
	}
}

func (r *reader) schedule(e *schedule.Entry, size int) {
	key := e.Request.Envelope.Key
	r.chooseSource(e)
	e.Settled.Then(r.shared.Sandbox.Expect())
	r.shared.Schedule.Add(e, size)
	e.Settled.Then(r.services.Admitter.Keys.OnRevoke(key, func() { e.Cancel(queue.ErrRevoked) }))
	if !e.Traits.Order.TakesTurn() {
		r.runner.serveOutOfTurn(e)
	}
}
