package queue_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// For the second in which a user expires NATS lets it in and drops it at once, which fails in many ways.
func TestDial_InTheSecondOfExpirySaysThatTheKeyExpired(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	end := time.Now().Truncate(time.Second).Add(3 * time.Second)
	brief := fleet.Register(wire.GenerateKey(), wire.KeyRecord{Tenant: testfleet.Tenant, Name: "ada", Expires: wire.InstantOf(end)})
	time.Sleep(time.Until(end))
	for over := false; !over; time.Sleep(5 * time.Millisecond) {
		over = time.Since(end) > time.Second
		conn, err := queue.Dial(queue.DialOptions{Credentials: brief.Credentials})
		if err == nil {
			t.Cleanup(conn.Close)
			testfleet.Await(t, "the connection to be shut out", func() bool { return conn.ShutOut() != nil })
		} else if !strings.Contains(err.Error(), "the signing key expired at") {
			t.Fatalf("got %v, want the key's expiry", err)
		}
	}
}
