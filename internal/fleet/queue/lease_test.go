package queue

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
)

func TestLease_AwaitBlocksWhileItIsStaleOrUnconfirmed(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*Lease){
		"stale":       func(*Lease) { time.Sleep(freshFor) },
		"reconnected": func(l *Lease) { l.conn.nc.Reconnects++ },
	} {
		synctest.Test(t, func(t *testing.T) {
			l := &Lease{conn: &Conn{nc: &nats.Conn{}}, began: time.Now(), wake: newSignal(), renewed: make(chan struct{})}
			if err := l.Await(t.Context()); err != nil {
				t.Fatal(err)
			}
			spoil(l)
			done := make(chan error, 1)
			go func() { done <- l.Await(t.Context()) }()
			synctest.Wait()
			if len(done) > 0 {
				t.Fatalf("%s: Await returned before a renewal", name)
			}
			l.noteRenewal(time.Now(), l.conn.nc.Reconnects)
			if err := <-done; err != nil {
				t.Errorf("%s: after a renewal, Await error = %v", name, err)
			}
		})
	}
}
