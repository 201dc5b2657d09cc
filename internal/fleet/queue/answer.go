package queue

import (
	"errors"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxQuestions is how many questions of one kind a worker answers at once.
const maxQuestions = 16

// answerWith serves agents' questions. One that gets no answer is asked again.
func (t *Tenancy) answerWith(answer func(*nats.Msg) ([]byte, error)) nats.MsgHandler {
	busy := make(chan struct{}, maxQuestions)
	return func(m *nats.Msg) {
		busy <- struct{}{}
		if !t.node.spawn(func() {
			defer func() { <-busy }()
			if reply, err := answer(m); err == nil {
				_ = m.Respond(reply)
			}
		}) {
			<-busy
		}
	}
}

// advertList answers an agent who asks what the fleet serves.
type advertList struct {
	Adverts [][]byte `msgpack:"adverts"`
}

// adverts reads the leases afresh if the question has a body: an agent sends
// one before it refuses a request, which a worker that has just joined may allow.
func (t *Tenancy) adverts(m *nats.Msg) ([]byte, error) {
	n := t.node
	if len(m.Data) > 0 {
		if err := n.Members.refresh(n.ctx); err != nil {
			return nil, err
		}
	}
	var list advertList
	for _, member := range n.Members.live() {
		sealed := member.lease.Advert
		if slices.ContainsFunc(member.advert.Profiles, func(p wire.Profile) bool { return !p.Audience.IsZero() }) {
			sealed = member.advert.SeenBy(t.Name, n.Tenants.FirstTenant()).Seal(n.conn.creds.Signer)
		}
		list.Adverts = append(list.Adverts, sealed)
	}
	return wire.Marshal(list), nil
}

func (t *Tenancy) query(m *nats.Msg) ([]byte, error) {
	place, ok := parsePlace(m.Subject, prefixQuery)
	if !ok {
		return nil, errors.New("the subject names no scope")
	}
	return t.node.handler.Query(t.node.ctx, place, m.Data)
}
