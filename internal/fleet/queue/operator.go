package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Worker is a node as its lease describes it.
type Worker struct {
	Node string
	// Advert is nil if the node has left, or has been declared dead.
	Advert   *wire.Advert
	Draining bool
	Load
	// Renewed is by the server's clock.
	Renewed time.Time
}

// Silent reports whether a worker's lease has gone unrenewed for so long that it starts no job.
func (w Worker) Silent() bool { return time.Since(w.Renewed) > freshFor }

// Workers lists the nodes that are members, or were in the last day.
func (c *Conn) Workers(ctx context.Context) ([]Worker, error) {
	view := members{conn: c, byNode: map[string]*member{}}
	err := view.refresh(ctx)
	var workers []Worker
	for _, m := range view.byNode {
		workers = append(workers, Worker{Node: m.node, Advert: m.advert, Draining: m.lease.Draining, Load: m.lease.Load, Renewed: m.renewed})
	}
	slices.SortFunc(workers, func(a, b Worker) int { return cmp.Compare(a.Node, b.Node) })
	return workers, err
}

// Usage returns how many of a tenant's requests have no result yet, and the bytes that it stores.
func (c *Conn) Usage(ctx context.Context, tenant string) (unsettled int, bytes int64, err error) {
	for _, name := range []string{streamRequests(tenant), streamState(tenant)} {
		stream, err := c.js.Stream(ctx, name)
		if err != nil {
			return 0, 0, fmt.Errorf("read stream %s: %w", name, err)
		}
		bytes += int64(stream.CachedInfo().State.Bytes)
	}
	consumer, err := c.js.Consumer(ctx, streamRequests(tenant), consumerDispatch)
	if err != nil {
		return 0, 0, fmt.Errorf("read the dispatcher of %s: %w", tenant, err)
	}
	return consumer.CachedInfo().NumAckPending + int(consumer.CachedInfo().NumPending), bytes, nil
}

// PushAccount gives the servers a new or changed account. Those that are down get it from the others later.
func (c *Conn) PushAccount(ctx context.Context, jwt string) error {
	servers, answers := len(c.Disks(ctx)), 0
	var refusals error
	c.gather(ctx, subjectAccounts, []byte(jwt), callTimeout, func(m *nats.Msg) bool {
		var reply struct{ Error *struct{} }
		if err := json.Unmarshal(m.Data, &reply); err != nil || reply.Error != nil {
			refusals = errors.Join(refusals, fmt.Errorf("a NATS server refused the account: %s", m.Data))
		}
		answers++
		return answers < servers
	})
	if answers == 0 {
		return errors.New("no NATS server took the account; each needs the resolver of deploy/nats")
	}
	return refusals
}

// ActingFor returns an Agent through which an operator reaches one agent's sessions.
func (c *Conn) ActingFor(tenant, agent string) *Agent {
	return &Agent{conn: c, place: Place{Tenant: tenant, Agent: agent}, feeds: map[wire.Digest]*feed{}}
}

// LastUse asks a session's owner, since its record lags. It gives zero if there is none to ask.
func (c *Conn) LastUse(ctx context.Context, place Place) (at wire.Instant, err error) {
	reply, err := c.call(ctx, place.subject(prefixIdle), nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return 0, nil
	}
	if err == nil {
		err = wire.Unmarshal(reply.Data, &at)
	}
	return at, err
}
