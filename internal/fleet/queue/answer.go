package queue

import (
	"errors"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxQuestions is how many questions of one kind a worker answers at once.
const maxQuestions = 16

// answerWith serves questions. One that gets no answer is asked again.
func (n *Node) answerWith(answer func(*nats.Msg) ([]byte, error)) nats.MsgHandler {
	busy := make(chan struct{}, maxQuestions)
	return func(m *nats.Msg) {
		busy <- struct{}{}
		if !n.spawn(func() {
			defer func() { <-busy }()
			reply, err := answer(m)
			if err == nil && errors.Is(m.Respond(reply), nats.ErrMaxPayload) {
				n.log.Error().Str("subject", m.Subject).Int("bytes", len(reply)).Msg("an answer is larger than the NATS servers' max_payload")
			}
		}) {
			<-busy
		}
	}
}

// maxAdvertBytes bounds an advertList, well within the default max_payload.
const maxAdvertBytes = 512 << 10

// advertList answers an agent who asks what the fleet serves, with one advert for each kind of worker.
type advertList struct {
	Adverts [][]byte       `msgpack:"adverts"`
	Revoked revocationPage `msgpack:"revoked"`
}

// adverts reads the leases afresh if the question has a body: an agent sends
// one before it refuses a request, which a worker that has just joined may allow.
func (t *Tenancy) adverts(m *nats.Msg) ([]byte, error) {
	n := t.node
	if n.Lease.lapsed() { // an answer would tell an agent that its wait can end
		return nil, errNoWorker
	}
	if len(m.Data) > 0 {
		if err := n.Members.refresh(n.ctx); err != nil {
			return nil, err
		}
	}
	list := advertList{Revoked: n.conn.revocations.endedList().page(m.Header.Get(headerRevoked))}
	size := 0
	for _, member := range mostTellingFirst(n.Members.kinds()) {
		sealed := member.lease.Advert
		if slices.ContainsFunc(member.advert.Profiles, func(p wire.Profile) bool { return !p.Audience.IsZero() }) {
			sealed = member.advert.SeenBy(t.Name, n.Tenants.FirstTenant()).Seal(n.conn.creds.Signer)
		}
		size += len(sealed)
		if size > maxAdvertBytes && len(list.Adverts) > 0 {
			n.advertsCut.Do(func() {
				n.log.Warn().Str("event", "adverts_cut").Msg("the workers have so many different configurations that agents hear of only some")
			})
			break
		}
		list.Adverts = append(list.Adverts, sealed)
	}
	return wire.Marshal(list), nil
}

// mostTellingFirst puts the workers that are the first with a profile at their protocol before the others.
func mostTellingFirst(workers []*member) []*member {
	type served struct {
		profile  string
		protocol int
	}
	var first, rest []*member
	seen := map[served]bool{}
	for _, m := range workers {
		before := len(seen)
		for _, p := range m.advert.Profiles {
			seen[served{p.Name, m.advert.Protocol}] = true
		}
		if len(seen) > before {
			first = append(first, m)
		} else {
			rest = append(rest, m)
		}
	}
	return append(first, rest...)
}

func (t *Tenancy) query(m *nats.Msg) ([]byte, error) {
	place, ok := parsePlace(m.Subject, prefixQuery)
	if !ok {
		return nil, errors.New("the subject names no scope")
	}
	return t.node.handler.Query(t.node.ctx, place, m.Data)
}
