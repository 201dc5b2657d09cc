package jobio

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
)

const (
	// spoolBytes is how much live output a worker buffers for all readers together.
	spoolBytes = 32 << 20
	// displayTurns is how many cells at once may have more displays in the worker than fit in a result.
	displayTurns = 2
	// A sandbox that takes longer than displayTurnTimeout to send its displays holds no other up.
	displayTurnTimeout = 10 * time.Second
	// maxFinished is how many finished jobs one agent's slow readers can keep in a worker's memory.
	maxFinished = 256
)

// A Budget bounds the memory that one worker spends on output beyond what results hold.
type Budget struct {
	spools   channel.Budget
	displays *capacity.Semaphore

	mu       sync.Mutex
	finished map[capacity.Party][]*Channel // oldest first
}

// NewBudget returns a worker's budget.
func NewBudget() *Budget {
	return &Budget{spools: channel.Budget{Bytes: spoolBytes}, displays: capacity.NewSemaphore(displayTurns), finished: map[capacity.Party][]*Channel{}}
}

// AwaitDisplayTurn waits until a job may take in large displays. It gives up waiting at a time, or when stop is closed.
func (b *Budget) AwaitDisplayTurn(ctx context.Context, party capacity.Party, until time.Time, stop <-chan struct{}) (endTurn func()) {
	turn := b.displays.Request(party)
	select {
	case <-turn.Granted():
	case <-time.After(time.Until(until)):
	case <-stop:
	case <-ctx.Done():
	}
	timeout := time.AfterFunc(displayTurnTimeout, turn.Release)
	return func() {
		if timeout.Stop() {
			turn.Release()
		}
	}
}

// addFinished cuts off the readers of the agent's oldest finished job, if it has too many.
func (b *Budget) addFinished(c *Channel) {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := append(b.finished[c.party], c) //nolint:gocritic // it is stored below
	if len(all) > maxFinished {
		all[0].cut()
		all = slices.Delete(all, 0, 1)
	}
	b.finished[c.party] = all
}

func (b *Budget) removeFinished(c *Channel) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finished[c.party] = slices.DeleteFunc(b.finished[c.party], func(other *Channel) bool { return other == c })
	if len(b.finished[c.party]) == 0 {
		delete(b.finished, c.party)
	}
}
