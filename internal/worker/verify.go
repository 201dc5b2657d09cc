package worker

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// verify checks who sent an entry, and that its scope is theirs. It needs no
// configuration and reads only what every protocol has, so any worker can do it.
func (m *member) verify(ctx context.Context, e *queue.Entry) (*ticket, error) {
	t := newTicket(e)
	err := m.authenticate(ctx, t, e.Message)
	if err == nil {
		t.answerUnderID(e.Message)
		return t, nil
	}
	var refused bool
	if t.refusal, refused = errors.AsType[*wire.Error](err); !refused {
		return nil, err
	}
	t.hash = wire.MessageDigest(e.Message)
	t.slot = queue.SlotOf(t.hash)

	// An entry that an earlier owner claimed was authentic then, and its claim
	// needs a result. One that has been answered is not denied afresh because its key was narrowed or revoked since.
	if t.envelope != nil && e.Seq != 0 {
		state, err := m.queue.State(ctx, e.Place, queue.SlotOfID(t.envelope.ID))
		if err != nil {
			return nil, err
		}
		if t.claimedIn(state) || (t.refusal.Code == wire.CodePermissionDenied || t.refusal == queue.ErrRevoked) && m.answers(state, t.envelope) {
			t.answerUnderID(e.Message)
		}
	}
	return t, nil
}

func (m *member) authenticate(ctx context.Context, t *ticket, message []byte) (err error) {
	if t.envelope, err = wire.OpenEnvelope(message); err != nil {
		return err
	}
	t.startBy = newStartDeadline(t.envelope, t.accepted)
	if t.key, err = m.queue.AgentKey(ctx, t.place, t.envelope.Key); err != nil {
		return err
	}
	if t.heading, err = t.envelope.Heading(); err != nil {
		return err
	}
	var derives bool
	t.mode, derives = t.heading.Address(t.key, t.envelope.ID).ModeOf(t.envelope.Scope)
	if !derives || t.envelope.Scope != t.place.Scope {
		return wire.Errorf(wire.CodeUnauthenticated, "the request's scope is not the one that its key, user, profile and session derive")
	}
	return t.key.Permits(t.heading)
}

func (m *member) answers(state queue.State, e *wire.Envelope) bool {
	result, err := m.creds.Trust.OpenResult(state.Result)
	return err == nil && result.Request == e.Hash()
}
