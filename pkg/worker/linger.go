package worker

import (
	"slices"
	"sync"
)

// maxLingering is how many finished jobs one agent's slow readers can keep in a worker's memory.
const maxLingering = 64

// lingering holds the channels whose jobs have ended, by tenant and agent, oldest first.
type lingering struct {
	mu      sync.Mutex
	byAgent map[[2]string][]*jobChannel
}

func agentOf(c *jobChannel) [2]string { return [2]string{c.ticket.place.Tenant, c.ticket.place.Agent} }

// add cuts off the readers of the agent's oldest channel, if it has too many.
func (l *lingering) add(c *jobChannel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byAgent == nil {
		l.byAgent = map[[2]string][]*jobChannel{}
	}
	all := l.byAgent[agentOf(c)]
	if all = append(all, c); len(all) > maxLingering {
		all[0].cut()
		all = slices.Delete(all, 0, 1)
	}
	l.byAgent[agentOf(c)] = all
}

func (l *lingering) remove(c *jobChannel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if rest := slices.DeleteFunc(l.byAgent[agentOf(c)], func(other *jobChannel) bool { return other == c }); len(rest) > 0 {
		l.byAgent[agentOf(c)] = rest
	} else {
		delete(l.byAgent, agentOf(c))
	}
}
