package worker

import (
	"slices"
	"sync"
)

// maxLingering is how many finished jobs one agent's slow readers can keep in a worker's memory.
const maxLingering = 256

// lingering holds the channels whose jobs have ended, by tenant and agent, oldest first.
type lingering struct {
	mu      sync.Mutex
	byAgent map[party][]*jobChannel
}

// add cuts off the readers of the agent's oldest channel, if it has too many.
func (l *lingering) add(c *jobChannel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byAgent == nil {
		l.byAgent = map[party][]*jobChannel{}
	}
	all := l.byAgent[c.ticket.party()]
	if all = append(all, c); len(all) > maxLingering {
		all[0].cut()
		all = slices.Delete(all, 0, 1)
	}
	l.byAgent[c.ticket.party()] = all
}

func (l *lingering) remove(c *jobChannel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if rest := slices.DeleteFunc(l.byAgent[c.ticket.party()], func(other *jobChannel) bool { return other == c }); len(rest) > 0 {
		l.byAgent[c.ticket.party()] = rest
	} else {
		delete(l.byAgent, c.ticket.party())
	}
}
