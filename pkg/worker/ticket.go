package worker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc/panics"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/internal/audit"
	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A ticket is a log entry and what admission found out about it.
type ticket struct {
	place     queue.Place
	seq       uint64
	hints     queue.Hints
	arrived   time.Time
	inherited bool
	// hold keeps the entry coming round until release is called, so that a crash loses no audit record.
	hold func() (release func())

	// Where it is answered, and what the answer names.
	slot queue.Slot
	id   string
	hash wire.Digest

	// As far as admission got; refusal says why it got no further.
	envelope *wire.Envelope
	key      *wire.KeyRecord
	heading  wire.Heading
	mode     wire.ScopeMode
	request  *wire.ExecutionRequest
	profile  *profile
	timeout  time.Duration
	refusal  *wire.Error

	// aside says that it runs beside other jobs, and outOfTurn that it does not wait for them either.
	aside, outOfTurn bool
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
	started   *latch
	cancelled *latch
	settled   *latch

	traced sync.Once
	span   trace.Span
}

func newTicket(e *queue.Entry) *ticket {
	return &ticket{
		place: e.Place, seq: e.Seq, hints: e.Hints, arrived: time.Now(), inherited: e.Inherited,
		started: newLatch(), cancelled: newLatch(), settled: newLatch(),
	}
}

func (t *ticket) party() party { return party{t.place.Tenant, t.place.Agent} }

func (t *ticket) answerUnderID() {
	t.id, t.hash, t.slot = t.envelope.ID, t.envelope.Hash(), queue.SlotOfID(t.envelope.ID)
}

// claimedIn reports whether a slot holds the claim of this very entry.
func (t *ticket) claimedIn(state queue.State) bool {
	return state.Claim != nil && state.Claim.Seq == t.seq
}

// needsResult is false once the slot has a result, or the claim of a duplicate.
func (t *ticket) needsResult(state queue.State) bool { return state.Empty() || t.claimedIn(state) }

func refused(why *wire.Error) *wire.Result {
	return &wire.Result{Status: wire.StatusRefused, Error: why}
}

// seal signs a result as the answer to t.
func (m *member) seal(t *ticket, result *wire.Result) []byte {
	result.Scope, result.ID, result.Request, result.Worker = t.place.Scope, t.id, t.hash, m.node
	return result.Seal(m.creds.Signer)
}

// store writes t's result if its slot still holds prior. Only the write that
// wins is audited, so a denial is logged once however often it is delivered.
func (m *member) store(ctx context.Context, t *ticket, prior queue.State, result *wire.Result) (queue.State, bool, error) {
	release := t.hold()
	state, won, err := m.queue.Swap(ctx, t.place, t.slot, prior, queue.State{Result: m.seal(t, result)})
	if !won {
		release()
		return state, false, err
	}
	if result.Status == wire.StatusRefused {
		m.logRefusal(t, result.Error)
	}
	m.metrics.count(t, result)
	m.endSpan(t, result)
	m.audit(t, result, state, release)
	return state, true, nil
}

// inlineOutputBytes of a cell's outputs fit in its result, beside both streams. More are stored in parts.
const inlineOutputBytes, partBytes = 128 << 10, 768 << 10

func (m *member) storeOutputs(ctx context.Context, t *ticket, result *wire.Result) error {
	if len(result.Outputs) == 0 {
		return nil
	}
	whole := wire.Marshal(wire.Displays{Outputs: result.Outputs})
	if len(whole) <= inlineOutputBytes {
		return nil
	}
	for part := range slices.Chunk(whole, partBytes) {
		digest, err := m.queue.PutPart(ctx, t.place, part)
		if err != nil {
			return err
		}
		result.Outputs, result.OutputParts = nil, append(result.OutputParts, digest)
	}
	return nil
}

func (m *member) logRefusal(t *ticket, why *wire.Error) {
	if why.Code == wire.CodePermissionDenied && t.key != nil {
		audit.Refusal(m.log, audit.Worker, t.key, t.heading, why)
		return
	}
	// The message is left out: it may quote the request.
	m.log.Info().Str("event", "refused").Str("code", string(why.Code)).
		Str("tenant", t.place.Tenant).Str("agent", t.place.Agent).Uint64("seq", t.seq).Msg("refused a request")
}

// preempt stores a result for a request that nobody has claimed, and reports whether t is settled.
func (m *member) preempt(ctx context.Context, t *ticket, result *wire.Result) (bool, error) {
	state, _, err := m.store(ctx, t, queue.State{}, result)
	return err == nil && !t.needsResult(state), err
}

// contain turns a panic into the error that becomes one request's result.
func contain(log zerolog.Logger, step func() error) (err error) {
	if p := panics.Try(func() { err = step() }); p != nil {
		log.Error().Str("event", "panic").Interface("value", p.Value).Bytes("stack", p.Stack).Msg("a request panicked")
		return errPanicked
	}
	return err
}

var errPanicked = wire.Errorf(wire.CodeInternal, "the worker hit a fault of its own while serving this request; its log has the details")

// A latch is an event that happens at most once.
type latch struct {
	done chan struct{}
	once sync.Once
}

func newLatch() *latch { return &latch{done: make(chan struct{})} }

func (l *latch) set() { l.once.Do(func() { close(l.done) }) }

func (l *latch) isSet() bool { return closed(l.done) }

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// nudge wakes whoever waits on a channel of capacity one, now or next.
func nudge(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
