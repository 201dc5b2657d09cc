package session_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestWriteToAQueuedJobDoesNotExpireBehindTheSessionsOwnWork(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tr := &trial{guest: true}
		tr.setUp(t)
		for i := range wire.DefaultStartDeadline/time.Second + 5 {
			tr.fleet.publish(seal(strconv.Itoa(int(i)), *command))
		}
		tr.fleet.publish(seal(earlierID, *server))
		tr.fleet.publish(seal(subjectID, wire.ExecutionRequest{Op: wire.OpWrite, Target: earlierID, Input: []byte("a")}))
		<-tr.serve(t, tr.fleet.take(""))
		if result := tr.result(t, subjectID); result.Status != wire.StatusCompleted {
			t.Errorf("the write got %s with %v, want completed", result.Status, result.Error)
		}
	})
}

// The sandbox's record holds the narrowed network that the extension runs under.
func TestSandboxOutlastsAnInvokeThatItsLifetimeEnds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tr := &trial{scenario: scenario{subject: wire.ExecutionRequest{Op: wire.OpInvoke, Extension: "tool", Input: []byte("{}")}}}
		tr.setUp(t)
		worker, kept := tr.fleet.take(""), false
		tr.duringInvoke = func() {
			time.Sleep(10 * time.Second)
			kept = worker.Record().Sandbox != nil
		}
		tr.fleet.publish(seal(earlierID, wire.ExecutionRequest{Op: wire.OpKeep, Lifetime: wire.MillisOf(3 * time.Second), Terms: &wire.Terms{}}))
		tr.fleet.publish(seal(subjectID, tr.subject))
		<-tr.serve(t, worker)
		if removed := worker.Record().Sandbox == nil; !kept || !removed {
			t.Errorf("it was kept during the call: %v, and removed afterwards: %v; want both", kept, removed)
		}
	})
}
