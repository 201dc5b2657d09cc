package queue

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// slowCall is how long a call may take before its server is probed.
	slowCall = 500 * time.Millisecond
	// A probe's timeout doubles with each move, so that a fleet that is only overloaded is not flooded with new connections too.
	shortestProbe, longestProbe = time.Second, 8 * time.Second
	// failingTooLong outlasts an election. A server that reaches most of its peers may still be cut from a stream's leader.
	failingTooLong = 12 * time.Second
	// calmAfter is how long no call must be slow or fail for the trouble to be over.
	calmAfter = 2 * callTimeout
)

// A failover moves a connection off a server that has gone silent, or is cut from the others. NATS itself
// takes 20 s to notice the first, and never notices the second. A healthy connection is not probed.
type failover struct {
	// trouble is sent when a call is slow or fails.
	trouble signal
	failed  atomic.Bool
	socket  atomic.Pointer[net.Conn]
}

// Dial keeps the socket, since the library's own ForceReconnect first waits to flush to the silent server.
func (f *failover) Dial(network, address string) (net.Conn, error) {
	socket, err := net.DialTimeout(network, address, callTimeout)
	if err == nil {
		f.socket.Store(&socket)
	}
	return socket, err
}

// observe makes a call that any healthy server would answer at once.
func (f *failover) observe(call func() error) error {
	slow := time.AfterFunc(slowCall, f.trouble.send)
	defer slow.Stop()
	err := call()
	if err != nil && wire.CodeOf(err) == "" && !errors.Is(err, context.Canceled) {
		f.failed.Store(true)
		f.trouble.send()
	}
	return err
}

// run probes c's server whenever there is trouble, until ctx ends.
func (f *failover) run(ctx context.Context, c *Conn) {
	var timeout time.Duration
	var lastTrouble, lastFailure, failingSince time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.trouble:
		}
		now := time.Now()
		if now.Sub(lastTrouble) > calmAfter {
			timeout = shortestProbe
		}
		if f.failed.Swap(false) {
			if now.Sub(lastFailure) > calmAfter {
				failingSince = now
			}
			lastFailure = now
		}
		socket := f.socket.Load()
		if !c.Connected() {
			failingSince = now
		} else if (lastFailure.Sub(failingSince) > failingTooLong || !c.reachesFleet(ctx, timeout)) && ctx.Err() == nil {
			c.log.Warn().Str("event", "server_left").Stringer("server", (*socket).RemoteAddr()).Msg("the fleet does not answer through this NATS server; trying another")
			_ = (*socket).Close() // the library then dials the next
			failingSince, timeout = time.Now(), min(2*timeout, longestProbe)
		}
		sleep(ctx, time.Until(now.Add(max(shortestProbe, timeout/2))))
		lastTrouble = time.Now()
	}
}

// reachesFleet reports whether most servers answer. An agent may not ask them, so it
// asks the workers, who leave a server that is cut off.
func (c *Conn) reachesFleet(ctx context.Context, within time.Duration) (reached bool) {
	if record := c.creds.Record; record.Role == wire.RoleAgent {
		const tries = 2 // NATS may pick a worker that hangs
		for try := 0; try < tries && !reached; try++ {
			c.gather(ctx, join(prefixAdverts, record.Tenant, record.Name), nil, within/tries, func(*nats.Msg) bool {
				reached = true
				return false
			})
		}
		return reached
	}
	answers := 0
	c.gather(ctx, subjectDisks, nil, within, func(*nats.Msg) bool {
		answers++
		reached = 2*answers > len(c.creds.URLs)
		return !reached
	})
	return reached
}
