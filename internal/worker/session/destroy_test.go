package session_test

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestDestroy_OfNoSessionIsNotFoundWhereverItsWorkerFails(t *testing.T) {
	t.Parallel()
	for _, f := range []fault{crash, lostLease} {
		atEachStep(t, trial{scenario: scenario{subject: wire.ExecutionRequest{Op: wire.OpDestroy}}, guest: true, fault: f}, func(tr trial, seen outcome) {
			if r := seen.result; r.Status != wire.StatusRefused || r.Error.Code != wire.CodeNotFound || seen.faults != nil {
				t.Errorf("%v: got %s with %v and the faults %q, want %s", tr, r.Status, r.Error, seen.faults, wire.CodeNotFound)
			}
		})
	}
}
