package rig

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

// A LinkState says what a Proxy does with traffic.
type LinkState string

// The states of a link.
const (
	Up LinkState = "up"
	// Reset closes every connection.
	Reset LinkState = "reset"
	// Silent passes nothing and closes nothing. What was sent arrives once the link is up, as TCP would have it.
	Silent LinkState = "silent"
)

// A Proxy is a network link on loopback that a test can cut. It stops when the test ends.
type Proxy struct {
	Address string

	connections atomic.Int32

	mu      sync.Mutex
	changed *sync.Cond
	state   LinkState
	// open ends at a reset.
	open  context.Context
	reset context.CancelFunc
}

// NewProxy passes connections to address on to target.
func NewProxy(t testing.TB, address, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	testfleet.Check(t, err)
	p := &Proxy{Address: listener.Addr().String(), state: Up}
	p.changed = sync.NewCond(&p.mu)
	p.open, p.reset = context.WithCancel(context.Background())
	var tasks conc.WaitGroup
	tasks.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			tasks.Go(func() { p.serve(conn, target) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		p.Set(Reset)
		tasks.Wait()
	})
	return p
}

// Set changes the link's state.
func (p *Proxy) Set(state LinkState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if state == Reset {
		p.reset()
	} else if p.state == Reset {
		p.open, p.reset = context.WithCancel(context.Background())
	}
	p.state = state
	p.changed.Broadcast()
}

// awaitSound returns once the link is not silent, with a context that ends at a reset.
func (p *Proxy) awaitSound() context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.state == Silent {
		p.changed.Wait()
	}
	return p.open
}

func (p *Proxy) serve(near net.Conn, target string) {
	defer near.Close()
	open := p.awaitSound()
	far, err := new(net.Dialer).DialContext(open, "tcp", target)
	if err != nil {
		return
	}
	defer context.AfterFunc(open, func() { near.Close() })()
	defer context.AfterFunc(open, func() { far.Close() })()
	p.connections.Add(1)
	defer p.connections.Add(-1)
	var back conc.WaitGroup
	back.Go(func() { p.pass(near, far) })
	p.pass(far, near)
	back.Wait()
}

func (p *Proxy) pass(to, from net.Conn) {
	defer to.Close()
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if p.awaitSound().Err() != nil || err != nil {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
