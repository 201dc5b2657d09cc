package worker

import (
	"slices"
	"sync"
)

// A party is whom a job is for.
type party struct{ tenant, agent string }

// A fairQueue serves tenants in turn, a tenant's agents in turn, and an agent's items in order.
type fairQueue[T comparable] struct {
	tenants []string
	agents  map[string][]string
	items   map[party][]T
	size    int
}

func (q *fairQueue[T]) push(p party, item T) {
	if q.items == nil {
		q.agents, q.items = map[string][]string{}, map[party][]T{}
	}
	if len(q.agents[p.tenant]) == 0 {
		q.tenants = append(q.tenants, p.tenant)
	}
	if len(q.items[p]) == 0 {
		q.agents[p.tenant] = append(q.agents[p.tenant], p.agent)
	}
	q.items[p] = append(q.items[p], item)
	q.size++
}

// pop must not be called on an empty queue.
func (q *fairQueue[T]) pop() T {
	tenant := q.tenants[0]
	agents := q.agents[tenant]
	p := party{tenant, agents[0]}
	q.tenants, q.agents[tenant] = append(q.tenants[1:], tenant), append(agents[1:], p.agent)
	item := q.items[p][0]
	q.remove(p, item)
	return item
}

// remove does nothing if the item is not there.
func (q *fairQueue[T]) remove(p party, item T) {
	i := slices.Index(q.items[p], item)
	if i < 0 {
		return
	}
	q.size--
	if q.items[p] = slices.Delete(q.items[p], i, i+1); len(q.items[p]) > 0 {
		return
	}
	delete(q.items, p)
	if q.agents[p.tenant] = without(q.agents[p.tenant], p.agent); len(q.agents[p.tenant]) == 0 {
		delete(q.agents, p.tenant)
		q.tenants = without(q.tenants, p.tenant)
	}
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(names, func(other string) bool { return other == name })
}

// A gate lets a number of jobs through at once, and the rest wait their fair turn.
type gate struct {
	// stir, if set, gets word when a job has to wait, and when a place is given up.
	stir chan struct{}

	mu            sync.Mutex
	limit, inside int
	// yielding gives up each place as its job leaves, and does not pass it on.
	yielding bool
	waiting  fairQueue[*pass]
}

// A pass is one job's way through a gate. Granted or not, it must be left.
type pass struct {
	gate    *gate
	party   party
	granted chan struct{}
}

func (g *gate) ask(who party) *pass {
	p := &pass{gate: g, party: who, granted: make(chan struct{})}
	if g.change(func() { g.waiting.push(who, p) }); !closed(p.granted) {
		nudge(g.stir)
	}
	return p
}

// squeezeIn counts a job that is running already, even above the limit.
func (g *gate) squeezeIn() *pass {
	p := &pass{gate: g, granted: make(chan struct{})}
	close(p.granted)
	g.change(func() { g.inside++ })
	nudge(g.stir)
	return p
}

func (p *pass) leave() {
	if p == nil {
		return
	}
	g := p.gate
	g.change(func() {
		if !closed(p.granted) {
			g.waiting.remove(p.party, p)
		} else if g.inside--; g.yielding {
			g.limit = min(g.limit, g.inside)
			nudge(g.stir)
		}
	})
}

// change applies a change, then grants the places that are free.
func (g *gate) change(apply func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	apply()
	for g.inside < g.limit && g.waiting.size > 0 {
		close(g.waiting.pop().granted)
		g.inside++
	}
}

func (g *gate) full() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.inside >= g.limit
}
