package worker

import (
	"sync"
)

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
