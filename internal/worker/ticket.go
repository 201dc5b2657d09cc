package worker

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A ticket is a log entry and what admission found out about it.
type ticket struct {
	place     queue.Place
	seq       uint64
	hints     queue.Hints
	accepted  time.Time // by NATS
	arrived   time.Time
	inherited bool
	// hold keeps the entry coming round until release is called, so that a crash loses no audit record.
	hold func() (release func())

	// Where it is answered, and what the answer names.
	slot   queue.Slot
	id     string
	hash   wire.Digest
	origin *wire.Origin

	// As far as admission got; refusal says why it got no further.
	envelope *wire.Envelope
	key      *wire.KeyRecord
	heading  wire.Heading
	mode     wire.ScopeMode
	request  *wire.ExecutionRequest
	profile  *profile
	timeout  time.Duration
	startBy  *startDeadline
	refusal  *wire.Error

	// aside says that it runs beside other jobs, and outOfTurn that it does not wait for them either.
	aside, outOfTurn bool
	// creates says that it is a keep with terms.
	creates bool
	// renumbered is as in its claim, and fresh says that no sandbox has been asked to run it under that claim.
	renumbered, fresh bool
	// unread says that this worker cannot tell, for want of its protocol or its key.
	unread bool
	// listing is set for a job that `jobs` shows, and pid once that has started.
	listing *wire.JobInfo
	pid     atomic.Int64
	groups  []string

	// shelved says that the body was dropped while it waited, and must be read again.
	shelved bool
	// later holds the slots of the entries behind a destroy, which its purge must spare.
	later []queue.Slot
	// exempt says that no quota refuses it: it frees room, or has been let in before.
	exempt bool
	// unwatch stops the watch on its start deadline and on its key.
	unwatch   func()
	revoked   atomic.Bool
	heldUp    *latch // by something other than its session
	started   *latch
	cancelled *latch
	settled   *latch

	traced sync.Once
	span   trace.Span
}

func newTicket(e *queue.Entry) *ticket {
	return &ticket{
		place: e.Place, seq: e.Seq, hints: e.Hints, accepted: e.Accepted, arrived: time.Now(), inherited: e.Inherited,
		heldUp: newLatch(), started: newLatch(), cancelled: newLatch(), settled: newLatch(),
	}
}

func (t *ticket) party() party { return party{t.place.Tenant, t.place.Agent} }

func (t *ticket) answerUnderID(message []byte) {
	t.origin = t.envelope.Origin(message)
	t.id, t.hash, t.slot = t.envelope.ID, t.envelope.Hash(), queue.SlotOfID(t.envelope.ID)
}

// isTarget reports whether a request's target_hash names this one, or a retry of it.
func (t *ticket) isTarget(prefix []byte) bool {
	return bytes.HasPrefix(t.hash[:], prefix) || t.origin != nil && bytes.HasPrefix(t.origin.Work[:], prefix)
}

// claimedIn reports whether a slot holds the claim of this very entry.
func (t *ticket) claimedIn(state queue.State) bool {
	return state.Claim != nil && state.Claim.Seq == t.seq
}

// needsResult is false once the slot has a result, or the claim of a duplicate.
func (t *ticket) needsResult(state queue.State) bool { return state.Empty() || t.claimedIn(state) }
