package queue

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	pullBatch  = 128
	pullExpiry = 5 * time.Second
	// maxDeliveries is how many entries one dispatcher finds an owner for at once.
	maxDeliveries = 64
)

// dispatch gives the queue its liveness. The shared consumer hands each entry
// to any worker, again and again until it is settled; that worker only sees to
// it that the session has an owner who knows of the entry.
//
// The pull loop is our own because the library's takes an empty message with a
// Status header, which any tenant can publish, for an order from the server.
func (t *Tenancy) dispatch(ctx context.Context) error {
	n := t.node
	inbox := n.conn.nc.NewInbox()
	messages := make(chan *nats.Msg, 4*pullBatch)
	sub, err := n.conn.nc.ChanSubscribe(inbox, messages)
	if err != nil {
		return fmt.Errorf("subscribe to deliveries: %w", err)
	}
	defer func() {
		unsubscribe(sub)
		for range len(messages) { // so that a peer gets them now
			if m := <-messages; isDelivery(m) {
				n.conn.nak(m.Reply, 0)
			}
		}
	}()
	reconnected := n.conn.nc.StatusChanged(nats.CONNECTED)
	defer n.conn.nc.RemoveStatusListener(reconnected)

	subject := "$JS.API.CONSUMER.MSG.NEXT." + streamRequests(t.Name) + "." + consumerDispatch
	request := fmt.Appendf(nil, `{"batch":%d,"expires":%d}`, pullBatch, pullExpiry)
	again := time.NewTimer(0)
	defer again.Stop()
	// A burst may have filled the log since it was last measured.
	afterBurst := time.AfterFunc(pullExpiry, func() { n.spawn(func() { t.measureIfCrowded(ctx) }) })
	defer afterBurst.Stop()
	left := 0
	pull := func() {
		_ = n.conn.nc.PublishRequest(subject, inbox, request) // the timer covers a failure
		left = pullBatch
		if t.log.full() {
			t.count(0) // a full log brings no delivery that would have it trimmed
		}
		again.Reset(pullExpiry + time.Second)
	}

	busy := make(chan struct{}, maxDeliveries)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-again.C:
			pull()
		case <-reconnected:
			pull()
		case m := <-messages:
			switch {
			case isDelivery(m):
				t.deliver(ctx, m, busy)
				if t.log.full() {
					afterBurst.Reset(recheckEvery)
				}
				left--
				if left == 0 {
					pull()
				}
			case m.Header.Get("Status") == "408": // the pull expired
				pull()
			default: // no leader, for now
				again.Reset(250 * time.Millisecond)
			}
		}
	}
}

func isDelivery(m *nats.Msg) bool { return strings.HasPrefix(m.Reply, "$JS.ACK.") }

// A delivery is one arrival of an entry at a dispatcher.
type delivery struct {
	entry *Entry
	ack   string
	count uint64 // this is the count'th
}

func (t *Tenancy) deliver(ctx context.Context, m *nats.Msg, busy chan struct{}) {
	n := t.node
	place, ok := parsePlace(m.Subject, prefixRequest)
	meta, err := m.Metadata()
	if err == nil && meta.NumDelivered == 1 {
		t.log.add(len(m.Subject) + len(m.Data))
		t.count(len(m.Subject) + len(m.Data))
	}
	if !ok || err != nil {
		n.log.Debug().Str("subject", m.Subject).Msg("dropped an entry whose subject names no scope")
		n.conn.ack(m.Reply)
		return
	}
	d := delivery{&Entry{Place: place, Seq: meta.Sequence.Stream, Message: m.Data, Accepted: meta.Timestamp}, m.Reply, meta.NumDelivered}
	if n.Placement.pokeOwn(d) {
		return
	}
	select {
	case busy <- struct{}{}:
	case <-ctx.Done():
		n.conn.nak(d.ack, 0)
		return
	}
	n.spawn(func() {
		defer func() { <-busy }()
		ctx, cancel := context.WithTimeout(ctx, ackWait)
		defer cancel()
		if n.Placement.poke(ctx, d) {
			return
		}
		if err := n.Placement.place(ctx, d); err != nil {
			n.log.Debug().Err(err).Stringer("scope", place.Scope).Msg("an entry has no owner yet")
			n.conn.nak(d.ack, min(50*time.Millisecond<<min(d.count, 8), 2*time.Second))
		}
	})
}

// A poke tells a session's owner of an entry, and how to acknowledge it.
type poke struct {
	Seq uint64 `msgpack:"seq"`
	Ack string `msgpack:"ack"`
}
