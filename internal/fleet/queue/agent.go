package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Agent is the submitting side of the queue. Each call makes one attempt:
// an error that is not a *wire.Error is worth trying again. It is safe for concurrent use.
type Agent struct {
	current atomic.Pointer[Conn]
	place   Place // with no scope
	// revokedCursor is that of the last revocationPage.
	revokedCursor atomic.Pointer[string]

	mu            sync.Mutex
	feeds         map[wire.Digest]*feed
	subscriptions map[*subscription]struct{}
}

// NewAgent acts for the agent whose credentials conn has.
func NewAgent(conn *Conn) *Agent {
	return conn.ActingFor(conn.creds.Record.Tenant, conn.creds.Record.Name)
}

func (a *Agent) at(scope wire.Digest) Place {
	return Place{Tenant: a.place.Tenant, Agent: a.place.Agent, Scope: scope}
}

// roomTries is how often workers are asked to make room for one request, which others may take first.
const roomTries = 9

// Submit appends a signed request to a session's log. Nil means accepted, and a
// *wire.Error that this copy was not. After any other error it may be there too, and sending it again is safe.
func (a *Agent) Submit(ctx context.Context, scope wire.Digest, message []byte, hints Hints) error {
	err := a.publish(ctx, scope, message, hints)
	if !errors.Is(err, errLogFull) {
		return err
	}
	if e, malformed := wire.OpenEnvelope(message); malformed != nil || !PassesFullLog(e) {
		return err
	}
	_ = a.Conn().retry(ctx, "make room in the log", func() error { // err has the last try's outcome
		_, _ = a.Query(ctx, scope, message) // the publish shows whether it helped
		err = a.publish(ctx, scope, message, hints)
		if errors.Is(err, errLogFull) {
			return err
		}
		return nil
	}, backoff.WithMaxTries(roomTries))
	return err
}

func (a *Agent) publish(ctx context.Context, scope wire.Digest, message []byte, hints Hints) error {
	if len(message) > maxEntryBytes-256 {
		return wire.Errorf(wire.CodeTooLarge, "the signed request has %d bytes; the limit is %d", len(message), wire.MaxMessageBytes)
	}
	conn := a.Conn()
	if conn.nc.IsClosed() {
		return errClosed
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	msg := &nats.Msg{Subject: a.at(scope).subject(prefixRequest), Data: message, Header: hints.header()}
	err := conn.failover.observe(func() error {
		_, err := conn.js.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
		return err
	})
	switch api, _ := errors.AsType[*jetstream.APIError](err); {
	case api == nil:
	case api.ErrorCode == storeFailed && strings.Contains(api.Description, "maximum bytes"):
		return errLogFull
	case api.ErrorCode == insufficientResources, api.ErrorCode == storageExceeded:
		return errDisksFull
	}
	return err
}

// errClosed differs from the library's error, which also ends the wait for a reply.
var errClosed = errors.New("the connection is closed")

// Unsent reports whether an error of Submit shows that this copy never left the program.
func Unsent(err error) bool {
	return errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, errClosed)
}

// call is Conn.call for what a healthy fleet always answers.
func (a *Agent) call(ctx context.Context, question *nats.Msg) (reply *nats.Msg, err error) {
	conn := a.Conn()
	err = conn.failover.observe(func() error {
		reply, err = conn.callWith(ctx, question)
		return err
	})
	return reply, err
}

// Fetch reads a slot from any replica. A result is final; anything else may be stale.
func (a *Agent) Fetch(ctx context.Context, scope wire.Digest, slot Slot) (State, error) {
	reply, err := a.call(ctx, &nats.Msg{Subject: a.at(scope).slotSubject(prefixFetch(a.place.Tenant), slot)})
	if err != nil {
		return State{}, err
	}
	switch status := reply.Header.Get("Status"); status {
	case "":
		at, _ := time.Parse(time.RFC3339Nano, serverHeader(reply, nats.JSTimeStamp)) // without one, it counts as new
		return storedState(reply.Header, reply.Data, 0, at), nil
	case "404":
		return State{}, nil
	default:
		return State{}, fmt.Errorf("fetch a result: status %s %s", status, reply.Header.Get("Description"))
	}
}

// PurgeMark returns that of a session's last purge, or one that covers nothing.
func (a *Agent) PurgeMark(ctx context.Context, scope wire.Digest) (PurgeMark, error) {
	state, err := a.Fetch(ctx, scope, purgeSlot)
	if err != nil {
		return PurgeMark{}, err
	}
	return markOf(state.Result)
}

// errNoWorker says that NATS is up and no worker is.
var errNoWorker = errors.New("no worker is running")

func (a *Agent) ask(ctx context.Context, question *nats.Msg) ([]byte, error) {
	reply, err := a.call(ctx, question)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, errNoWorker
	}
	if err != nil {
		return nil, err
	}
	return reply.Data, nil
}

// Adverts asks any worker what all of them serve, and returns a verified advert for each kind
// of them, at least one. Unless fresh, the worker may answer from a view that lags by a lease's renewal.
// The agent's Trust hears of the revoked workers on the way.
func (a *Agent) Adverts(ctx context.Context, fresh bool) (adverts []*wire.Advert, err error) {
	list := advertList{Revoked: revocationPage{More: true}}
	for pages := 0; list.Revoked.More && pages < maxRevocationPages; pages++ {
		if list, err = a.askAdverts(ctx, fresh); err != nil {
			return nil, err
		}
	}
	for _, sealed := range list.Adverts {
		advert, refusal := a.Conn().creds.Trust.OpenAdvert(sealed)
		if refusal == nil { // a worker's view may still have one that has just been revoked
			adverts = append(adverts, advert)
		}
		err = cmp.Or(err, refusal)
	}
	if len(adverts) == 0 {
		return nil, cmp.Or(err, errNoWorker)
	}
	return adverts, nil
}

func (a *Agent) askAdverts(ctx context.Context, fresh bool) (list advertList, err error) {
	question := &nats.Msg{Subject: join(prefixAdverts, a.place.Tenant, a.place.Agent), Data: yesOrNo(fresh)}
	if cursor := a.revokedCursor.Load(); cursor != nil {
		question.Header = nats.Header{headerRevoked: {*cursor}}
	}
	reply, err := a.ask(ctx, question)
	if err != nil {
		return list, err
	}
	if err := wire.Unmarshal(reply, &list); err != nil {
		return list, fmt.Errorf("read the workers' adverts: %w", err)
	}
	a.hear(list.Revoked)
	if cursor := list.Revoked.Cursor; cursor != "" && len(cursor) <= 64 {
		a.revokedCursor.Store(&cursor)
	}
	return list, nil
}

// Query sends a signed request to any worker, and returns its sealed result.
func (a *Agent) Query(ctx context.Context, scope wire.Digest, message []byte) ([]byte, error) {
	return a.ask(ctx, &nats.Msg{Subject: a.at(scope).subject(prefixQuery), Data: message})
}

// Open sends a sealed wire.ChannelOpen to the session's owner, who accepts on
// the link's Pipe. It reports whether an owner has such a channel.
func (a *Agent) Open(ctx context.Context, scope wire.Digest, message []byte) (found bool, err error) {
	reply, err := a.Conn().call(ctx, a.at(scope).subject(prefixOpen), message)
	if errors.Is(err, nats.ErrNoResponders) {
		return false, nil
	}
	return err == nil && len(reply.Data) > 0, err
}

// ActingFor returns an Agent through which an operator reaches one agent's sessions.
func (c *Conn) ActingFor(tenant, agent string) *Agent {
	a := &Agent{place: Place{Tenant: tenant, Agent: agent}, feeds: map[wire.Digest]*feed{}, subscriptions: map[*subscription]struct{}{}}
	a.current.Store(c)
	return a
}
