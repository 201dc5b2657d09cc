package queue

import "github.com/nats-io/nats.go"

// A subscription is an agent's, and moves with it from one connection to the next.
type subscription struct {
	open func(*nats.Conn) (*nats.Subscription, error)
	sub  *nats.Subscription // nil while the connection is closed
}

// Conn returns the connection that the agent uses now.
func (a *Agent) Conn() *Conn { return a.current.Load() }

// subscribe needs a.mu. On a closed connection it takes effect at the next Switch.
func (a *Agent) subscribe(open func(*nats.Conn) (*nats.Subscription, error)) *subscription {
	s := &subscription{open: open}
	s.sub, _ = open(a.Conn().nc)
	a.subscriptions[s] = struct{}{}
	return s
}

// unsubscribe needs a.mu.
func (a *Agent) unsubscribe(s *subscription) {
	delete(a.subscriptions, s)
	unsubscribe(s.sub)
}

// Switch moves the agent, with its watches and pipes, to a connection under another of its keys.
// The caller closes the old one once the calls on it have had their time, which is SwitchOverlap.
func (a *Agent) Switch(next *Conn) (old *Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s := range a.subscriptions { // the old connection delivers too until it is closed, so nothing falls between the two
		s.sub, _ = s.open(next.nc)
	}
	return a.current.Swap(next)
}

// SwitchOverlap is how long a call can last that began before a Switch.
const SwitchOverlap = callTimeout
