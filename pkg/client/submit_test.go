package client

import (
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSentAs_KnowsACopyThatTheLastKeySigned(t *testing.T) {
	t.Parallel()
	body, now := &wire.ExecutionRequest{Op: wire.OpRun, Profile: "default", Session: "s"}, time.Now()
	sign := func(issued time.Time) (*wire.Envelope, []byte) {
		e := wire.NewEnvelope("id", wire.Digest{1}, body, issued, time.Minute)
		return e, e.Seal(wire.GenerateKey())
	}
	e, message := sign(now)
	ref := newReference(wire.PerSession, body, e, message)
	for issued, want := range map[time.Time]bool{now: true, now.Add(-time.Microsecond): false} {
		first, message := sign(issued)
		if got := ref.sentAs(first.Hash(), first.Origin(message)); got != want {
			t.Errorf("sentAs of a copy issued %v earlier = %v, want %v", now.Sub(issued), got, want)
		}
	}
}
