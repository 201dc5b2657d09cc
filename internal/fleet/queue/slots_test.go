package queue_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSwap_OneOfManyClaimsWinsAndItsResultIsFinal(t *testing.T) {
	r := newRig(t)
	slots, place, slot := r.join("a").Slots, placeOf("s"), queue.SlotOfID("job")
	states, wins := make([]queue.State, 8), atomic.Int32{}
	var racers sync.WaitGroup
	for i := range states {
		racers.Go(func() {
			claim := &queue.Claim{Attempt: i, Notices: []wire.Notice{{Code: "c", Message: "m"}}}
			state, won, err := slots.Swap(r.ctx, place, slot, queue.State{}, queue.State{Claim: claim})
			wantError(t, "a claim", err, nil)
			states[i] = state
			if won {
				wins.Add(1)
			}
		})
	}
	racers.Wait()
	wantEqual(t, "the winners", wins.Load(), 1)
	claimed, err := slots.State(r.ctx, place, slot)
	check(t, err)
	for _, state := range states {
		wantEqual(t, "the claim that a racer was told of", state.Claim, claimed.Claim)
	}

	for i, result := range []string{"first", "second"} {
		state, won, err := slots.Swap(r.ctx, place, slot, claimed, queue.State{Result: []byte(result)})
		check(t, err)
		wantEqual(t, "the "+result+" result won", won, i == 0)
		wantEqual(t, "the slot after the "+result, string(state.Result), "first")
	}
	fetched, err := r.agent.Fetch(r.ctx, place.Scope, slot)
	check(t, err)
	wantEqual(t, "what the agent fetches", string(fetched.Result), "first")
}

func TestSwap_AnEqualClaimThatWasRefusedHasNotWon(t *testing.T) {
	r := newRig(t)
	slots := r.join("a").Slots
	for i := range 2 {
		_, won, err := slots.Swap(r.ctx, placeOf("s"), queue.SlotOfID("job"), queue.State{}, queue.State{Claim: &queue.Claim{Seq: 1}})
		check(t, err)
		wantEqual(t, "won", won, i == 0)
	}
}

func TestSwap_KeepsAClaimsUnknownFields(t *testing.T) {
	r := newRig(t)
	slots, place, slot := r.join("a").Slots, placeOf("s"), queue.SlotOfID("job")
	subject := "sy.state.acme.ada." + place.Scope.String() + "." + slot.String()
	_, err := r.js.PublishMsg(r.ctx, &nats.Msg{Subject: subject, Header: nats.Header{"Sy-Kind": {"claim"}}, Data: wire.Marshal(object{"node": "new", "later": "kept"})})
	check(t, err)
	state, err := slots.State(r.ctx, place, slot)
	check(t, err)
	for _, node := range []string{"a", "b"} {
		state, _, err = slots.Swap(r.ctx, place, slot, state, queue.State{Claim: &queue.Claim{Node: node}})
		check(t, err)
	}
	got, _ := r.get("SY_STATE_acme", subject)
	wantEqual(t, "the claim's fields", []any{got["node"], got["later"]}, []any{"b", "kept"})
}
