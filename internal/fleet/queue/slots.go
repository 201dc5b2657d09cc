package queue

import (
	"context"
	"encoding/base64"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The values of headerKind.
const (
	kindClaim    = "claim"
	kindPart     = "part"
	kindPurge    = "purge"
	kindProgress = "progress"
)

// IDConflict is the refusal of a request whose slot another has taken.
func IDConflict(id string) *wire.Error {
	return wire.Errorf(wire.CodeIDConflict, "the id %q was used in this session for a different request, which may have run; check its result before you send this one again", id)
}

// A Claim is a worker's durable notice that it is about to start a request.
type Claim struct {
	Node       string `msgpack:"node"`
	Generation uint64 `msgpack:"generation"`
	// Seq tells the entry that is being run from its duplicates.
	Seq     uint64       `msgpack:"seq"`
	Attempt int          `msgpack:"attempt"`
	Request wire.Digest  `msgpack:"request"`
	Origin  *wire.Origin `msgpack:"origin,omitempty"`
	// Boot names the start of the sandbox that was asked to run it.
	Boot    string      `msgpack:"boot,omitempty"`
	Timeout wire.Millis `msgpack:"timeout_ms,omitempty"`
	// Snapshot is the id that the request's name for one stood for.
	Snapshot string `msgpack:"snapshot,omitempty"`
	// Renumbered says that the sandbox knows the job by the time of its entry, having used Seq for another.
	Renumbered bool `msgpack:"renumbered,omitempty"`
	// Restored says that a restore wrote it, for a request that may have run. It has no Seq, so no worker starts or collects the job.
	Restored bool `msgpack:"restored,omitempty"`
	// Notices belong in the job's result, whichever worker stores that.
	Notices []wire.Notice `msgpack:"notices,omitempty"`
}

// A State is what a slot holds: nothing, a claim, or for good a result.
type State struct {
	Claim  *Claim
	Result []byte // sealed
	// Progress is a sealed wire.Progress. It is only ever an event, and never stored.
	Progress []byte
	// Stored is when the server stored it. It is zero for an event.
	Stored  time.Time
	witness []byte
	seq     uint64
	claim   []byte // as it is stored
}

// Sequence is where the state is in its tenant's stream, if Slots read or wrote it.
func (s State) Sequence() uint64 { return s.seq }

// Existed returns the earliest time at which the result is known to have existed, on a better word than its signer's.
func (s State) Existed(trust *wire.Trust) wire.Instant {
	return trust.Existed(s.Result, s.witness, wire.InstantOf(s.Stored))
}

// OpenResult verifies the result. That of a revoked worker counts only if it was stored before the key ended.
func (s State) OpenResult(trust *wire.Trust) (*wire.Result, error) {
	return trust.OpenResultAt(s.Result, s.Existed(trust))
}

// storedState is stateOf for a message that a server stored at a time.
func storedState(header nats.Header, data []byte, seq uint64, at time.Time) State {
	state := stateOf(header.Get(headerKind), data, seq)
	state.Stored = at
	state.witness, _ = base64.StdEncoding.DecodeString(header.Get(headerWitness)) // a damaged one does not verify
	return state
}

// Empty reports whether the slot holds nothing.
func (s State) Empty() bool { return s.Claim == nil && s.Result == nil }

func stateOf(kind string, data []byte, seq uint64) State {
	if kind == kindProgress {
		return State{Progress: data}
	}
	if kind != kindClaim {
		return State{Result: data, seq: seq}
	}
	// One that cannot be read matches no entry, and so still keeps every entry from running.
	var claim Claim
	_ = wire.Unmarshal(data, &claim)
	return State{Claim: &claim, seq: seq, claim: data}
}

// Slots holds each request's claim, and then its result.
type Slots struct {
	conn    *Conn
	tenants *Tenants
}

// State reads a slot.
func (s *Slots) State(ctx context.Context, place Place, slot Slot) (State, error) {
	m, err := s.conn.store.last(ctx, streamState(place.Tenant), place.slotSubject(prefixState, slot))
	return storedState(m.header(), m.Data, m.Seq, m.Time), err
}

// Swap stores next, a claim or a result, if the slot still holds prior. It
// returns what the slot holds now, and whether that is next. It tries until ctx ends.
func (s *Slots) Swap(ctx context.Context, place Place, slot Slot, prior, next State) (State, bool, error) {
	w := write{stream: streamState(place.Tenant), subject: place.slotSubject(prefixState, slot), expect: prior.seq, data: next.Result}
	if next.Claim != nil {
		next.claim = recode.Marshal(prior.claim, *next.Claim)
		w.data, w.kind = next.claim, kindClaim
		w.ready = s.tenants.node.Lease.awaitConfirmed // new servers lack its entry, so the claim would stay for good
	}
	m, won, err := s.conn.store.swap(ctx, w)
	if won {
		if t := s.tenants.known(place.Tenant); t != nil {
			t.count(len(w.subject) + len(w.data))
		}
		next.seq = m.Seq
		return next, true, nil
	}
	return storedState(m.header(), m.Data, m.Seq, m.Time), false, err
}

// PutPart stores a piece of a result's outputs, in the slot of its digest. It tries until ctx ends.
func (s *Slots) PutPart(ctx context.Context, place Place, part []byte) (wire.Digest, error) {
	digest := wire.PartDigest(part)
	if t := s.tenants.known(place.Tenant); t != nil {
		t.count(len(part))
	}
	return digest, s.conn.store.publish(ctx, place.slotSubject(prefixState, SlotOf(digest)), nats.Header{headerKind: {kindPart}}, part)
}

// Announce sends a sealed wire.Progress to whoever watches a slot. It may be lost.
func (s *Slots) Announce(place Place, slot Slot, progress []byte) {
	_ = s.conn.nc.PublishMsg(&nats.Msg{Subject: place.slotSubject(prefixEvent, slot), Header: nats.Header{headerKind: {kindProgress}}, Data: progress})
}
