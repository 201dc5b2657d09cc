package queue

import (
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// feedLinger keeps a session's subscription for its next request.
const feedLinger = 10 * time.Second

// A feed is one subscription to a session's events, shared by its watches.
type feed struct {
	sub     *subscription
	watches map[string][]*Watch // by slot
	idle    *time.Timer
}

// A Watch hears what is stored in some slots. Events can be lost, and others
// of the same tenant can forge them, so whoever waits must also Fetch.
type Watch struct {
	Events <-chan State

	events chan State
	agent  *Agent
	feed   *feed
	slots  []string
}

// Watch starts to listen. The caller must Close the watch.
func (a *Agent) Watch(scope wire.Digest, slots ...Slot) *Watch {
	a.mu.Lock()
	defer a.mu.Unlock()
	f := a.feeds[scope]
	if f == nil {
		f = &feed{watches: map[string][]*Watch{}}
		f.sub = a.subscribe(func(nc *nats.Conn) (*nats.Subscription, error) {
			return nc.Subscribe(a.at(scope).subject(prefixEvent)+".*", func(m *nats.Msg) { a.announce(f, m) })
		})
		f.idle = time.AfterFunc(feedLinger, func() { a.dropIdle(scope, f) })
		a.feeds[scope] = f
	}
	events := make(chan State, 4)
	w := &Watch{Events: events, events: events, agent: a, feed: f}
	for _, slot := range slots {
		name := slot.String()
		w.slots = append(w.slots, name)
		f.watches[name] = append(f.watches[name], w)
	}
	return w
}

func (a *Agent) announce(f *feed, m *nats.Msg) {
	state := stateOf(m.Header.Get(headerKind), m.Data, 0)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range f.watches[m.Subject[strings.LastIndexByte(m.Subject, '.')+1:]] {
		select {
		case w.events <- state:
		default:
		}
	}
}

func (a *Agent) dropIdle(scope wire.Digest, f *feed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(f.watches) == 0 && a.feeds[scope] == f {
		delete(a.feeds, scope)
		a.unsubscribe(f.sub)
	}
}

// Close ends the watch.
func (w *Watch) Close() {
	w.agent.mu.Lock()
	defer w.agent.mu.Unlock()
	watches := w.feed.watches
	for _, slot := range w.slots {
		if watches[slot] = slices.DeleteFunc(watches[slot], func(other *Watch) bool { return other == w }); len(watches[slot]) == 0 {
			delete(watches, slot)
		}
	}
	if len(watches) == 0 {
		w.feed.idle.Reset(feedLinger)
	}
}
