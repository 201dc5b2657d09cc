package queue

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// noticeRevocations is how many of the latest are stored for each agent.
const noticeRevocations = 8

// noticeSlot holds a revocationPage under allScopes, for as long as results are kept. The revoked key may have been that of all workers.
var noticeSlot = Slot{1}

// TellAgents stores the latest revocations where each agent finds them while no worker runs.
func (r *Revocations) TellAgents(ctx context.Context) error {
	tenants, err := r.conn.Directory().Tenants(ctx)
	if err != nil {
		return err
	}
	keys, err := r.conn.Directory().Keys(ctx)
	if err != nil {
		return err
	}
	agents := map[Place]bool{}
	for _, key := range keys {
		if !key.Revoked && CheckName(key.Name) == nil && slices.ContainsFunc(tenants, func(t Tenant) bool { return t.Name == key.Tenant }) {
			agents[Place{Tenant: key.Tenant, Agent: key.Name, Scope: allScopes}] = true
		}
	}
	notice := wire.Marshal(revocationPage{Records: r.latest(noticeRevocations)})
	writers := pool.New().WithMaxGoroutines(mergesAtOnce).WithContext(ctx).WithCancelOnError().WithFirstError()
	for place := range agents {
		writers.Go(func(ctx context.Context) error {
			return withinStep(ctx, func(ctx context.Context) error {
				return r.conn.store.publish(ctx, place.slotSubject(prefixState, noticeSlot), nats.Header{headerKind: {kindPart}}, notice)
			})
		})
	}
	return writers.Wait()
}

// HearStored has the agent's Trust hear of the revocations that TellAgents stored, if it can.
func (a *Agent) HearStored(ctx context.Context) {
	var notice revocationPage
	if state, err := a.Fetch(ctx, allScopes, noticeSlot); err == nil && wire.Unmarshal(state.Result, &notice) == nil {
		a.hear(notice)
	}
}

func (a *Agent) hear(page revocationPage) {
	for _, sealed := range page.Records {
		a.Conn().creds.Trust.Hear(sealed)
	}
}
