package wire_test

import (
	"math"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A revocable is a worker or an operator of a test's fleet.
type revocable struct {
	wire.Signer
	record wire.KeyRecord
}

func newRevocable(root wire.PrivateKey, role wire.Role) revocable {
	key := wire.GenerateKey()
	record := wire.KeyRecord{Key: key.Public(), Role: role, Name: "one", Version: 1}
	return revocable{wire.Signer{Key: key, Record: record.Seal(root)}, record}
}

// endAt returns its sealed revocation. The root key has no record.
func (m revocable) endAt(at wire.Instant, by wire.Signer) []byte {
	m.record.Revoked, m.record.Ended, m.record.Issuer = true, at, by.Record
	return m.record.Seal(by.Key)
}

func TestRevokedWorker_CountsOnlyForWhatWasStoredBefore(t *testing.T) {
	t.Parallel()
	root := wire.GenerateKey()
	worker, operator, former := newRevocable(root, wire.RoleWorker), newRevocable(root, wire.RoleOperator), newRevocable(root, wire.RoleOperator)
	trust, result := wire.NewTrust(root.Public()), (&wire.Result{ID: "a"}).Seal(worker.Signer)
	if _, err := trust.OpenResult(result); err != nil {
		t.Fatal(err)
	}
	trust.Hear(worker.endAt(100, operator.Signer))
	trust.Hear(former.endAt(200, wire.Signer{Key: root}))
	witness := func(by revocable, message []byte) []byte {
		return (&wire.Witness{Message: wire.MessageDigest(message), At: 50}).Seal(by.Signer)
	}

	for name, c := range map[string]struct {
		stored  wire.Instant
		witness []byte
		want    bool
	}{
		"stored before":                      {99, nil, true},
		"stored at the end":                  {100, nil, false},
		"an event":                           {0, nil, false},
		"restored":                           {300, witness(operator, result), true},
		"its own witness":                    {300, witness(worker, result), false},
		"the witness of another":             {300, witness(operator, nil), false},
		"restored by a since revoked person": {199, witness(former, result), true},
		"a revoked operator's later word":    {200, witness(former, result), false},
	} {
		if _, err := trust.OpenResultAt(result, trust.Existed(result, c.witness, c.stored)); (err == nil) != c.want {
			t.Errorf("%s: error = %v, want accepted = %v", name, err, c.want)
		}
	}
	if _, err := trust.OpenAdvert((&wire.Advert{}).Seal(worker.Signer)); err == nil {
		t.Error("the advert of a revoked worker was accepted")
	}
	if _, err := trust.OpenApproval((&wire.Approval{}).Seal(former.Signer)); err == nil {
		t.Error("the approval of a revoked operator was accepted")
	}
}

func TestRevocation_NeedsASignerWhoMayRevokeThatRole(t *testing.T) {
	t.Parallel()
	root := wire.GenerateKey()
	worker, peer := newRevocable(root, wire.RoleWorker), newRevocable(root, wire.RoleWorker)
	operator, rival, former := newRevocable(root, wire.RoleOperator), newRevocable(root, wire.RoleOperator), newRevocable(root, wire.RoleOperator)
	asWorker := operator
	asWorker.record.Role = wire.RoleWorker
	for name, sealed := range map[string][]byte{
		"a worker by a worker":           worker.endAt(1, peer.Signer),
		"a worker by a revoked operator": worker.endAt(1, former.Signer),
		"an operator by an operator":     operator.endAt(1, rival.Signer),
		"an operator called a worker":    asWorker.endAt(1, rival.Signer),
	} {
		trust := wire.NewTrust(root.Public())
		trust.Hear(sealed)
		trust.Hear(former.endAt(200, wire.Signer{Key: root}))
		_, err1 := trust.OpenResult((&wire.Result{}).Seal(worker.Signer))
		_, err2 := trust.OpenApproval((&wire.Approval{}).Seal(operator.Signer))
		if err1 != nil || err2 != nil {
			t.Errorf("%s: it took effect: %v, %v", name, err1, err2)
		}
	}
}

func TestSupersedes_NoVersionUndoesARevocation(t *testing.T) {
	t.Parallel()
	ascending := []wire.KeyRecord{
		{Role: wire.RoleAgent, Version: 1},
		{Role: wire.RoleAgent, Version: math.MaxUint64},
		{Role: wire.RoleAgent, Version: 2, Revoked: true},
		{Role: wire.RoleWorker, Version: 9, Revoked: true},
		{Role: wire.RoleWorker, Version: 2, Revoked: true, Ended: 1},
		{Role: wire.RoleOperator, Version: 1},
	}
	for i := range ascending {
		for j := range ascending {
			if got := ascending[i].Supersedes(&ascending[j]); got != (i > j) {
				t.Errorf("record %d supersedes record %d: %v", i, j, got)
			}
		}
	}
}
