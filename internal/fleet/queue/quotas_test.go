package queue_test

import (
	"strconv"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestNegotiate_SharesTheQuotaAndForgetsTheDead(t *testing.T) {
	r := newRig(t)
	r.setQuotas(queue.Quotas{Running: 3})
	r.put("sy.ctl.running.acme", object{"held": object{"dead": 3}, "queue": []string{"dead"}, "later": "kept"})
	a, b := receive(r, r.join("a").tenancies), receive(r, r.join("b").tenancies)
	negotiate := func(step string, node *queue.Tenancy, running, wanted, wantGranted int, wantContended bool) {
		t.Helper()
		granted, contended, err := node.Negotiate(r.ctx, running, wanted)
		check(t, err)
		wantEqual(t, step, []any{granted, contended}, []any{wantGranted, wantContended})
	}
	negotiate("a takes two", a, 0, 2, 2, false)
	negotiate("b gets the last", b, 0, 2, 1, false)
	receive(r, a.Changed)
	negotiate("a must give back a place", a, 1, 1, 0, true)
	negotiate("b gets it", b, 1, 1, 1, true)
	ledger, _ := r.get("SY_CONTROL", "sy.ctl.running.acme")
	wantEqual(t, "the unknown field", ledger["later"], "kept")
}

func TestReserveSandbox_GivesTheLastPlaceToOneOfMany(t *testing.T) {
	r := newRig(t)
	r.setQuotas(queue.Quotas{Sandboxes: 2})
	r.putRecord("stopped", object{"sandbox": object{"profile": "p"}})
	r.join("a")
	r.join("b")
	sessions := make([]*session, 6)
	for i := range sessions {
		sessions[i], _ = r.open(strconv.Itoa(i))
	}
	codes := make(chan wire.Code)
	for _, s := range sessions {
		go func() { codes <- wire.CodeOf(s.ReserveSandbox(r.ctx)) }()
	}
	got := map[wire.Code]int{}
	for range sessions {
		got[receive(r, codes)]++
	}
	wantEqual(t, "the outcomes", got, map[wire.Code]int{"": 1, wire.CodeQuotaExceeded: 5})
}

func TestPutTenant_KeepsUnknownQuotas(t *testing.T) {
	r := newRig(t)
	r.put("sy.ctl.order.tenant.acme", object{"name": "acme", "quotas": object{"running": 1, "later": "kept"}})
	r.setQuotas(queue.Quotas{})
	tenant, _ := r.get("SY_CONTROL", "sy.ctl.order.tenant.acme")
	wantEqual(t, "the quotas", tenant["quotas"], any(object{"later": "kept"}))
}
