package queue

import (
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMembers_CountsSilenceInOwnRenewals(t *testing.T) {
	t.Parallel()
	ms, lease := newMembers(nil, "a"), leaseRecord{Advert: []byte("verified before")}
	ms.put(&member{node: "b", revision: 1, lease: lease, advert: &wire.Advert{}})
	renewal := func(seq uint64) stored {
		return stored{Subject: join(prefixLease, "b"), Seq: seq, Data: wire.Marshal(lease)}
	}
	for round := range 2 {
		ms.observe(renewal(uint64(round + 2)))
		for missed := 1; missed <= deadAfter; missed++ {
			if silent := ms.age(); len(silent) > 0 {
				t.Fatalf("after %d renewals %q are silent, want none", missed, nodesOf(silent))
			}
		}
	}
	ms.observe(renewal(3)) // a repeat shows no life
	if got := nodesOf(ms.age()); !slices.Equal(got, []string{"b"}) {
		t.Errorf("the silent are %q, want b", got)
	}

	ms.observe(stored{Subject: join(prefixLease, "b"), Seq: 5, Data: wire.Marshal(leaseRecord{Gone: true})})
	ms.observe(renewal(4))
	if ms.Lives("b") || len(ms.age()) > 0 {
		t.Error("a renewal that came late brought back a worker that is gone")
	}
}
