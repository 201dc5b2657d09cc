package worker

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue/channel"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// spoolBytes is how much live output a worker buffers for all readers together.
	spoolBytes = 32 << 20
	// displayTurns is how many cells at once may have more displays in the worker than fit in a result.
	displayTurns = 2
	// A sandbox that takes longer than displayTurnTimeout to send its displays holds no other up.
	displayTurnTimeout = 10 * time.Second
)

// An outputBudget bounds the memory that a worker spends on output beyond what results hold.
type outputBudget struct {
	spools   channel.Budget
	displays gate
}

func newOutputBudget() *outputBudget {
	return &outputBudget{spools: channel.Budget{Bytes: spoolBytes}, displays: gate{limit: displayTurns}}
}

// awaitDisplayTurn waits until the job may take in large displays, or its backstop is near.
// The turn lasts until the job finishes.
func (j *job) awaitDisplayTurn(ctx context.Context) {
	j.endDisplayTurn()
	turn := j.session.output.displays.ask(j.party())
	overdue := time.NewTimer(time.Until(j.deadline.Add(backstopGrace / 2)))
	defer overdue.Stop()
	select {
	case <-turn.granted:
	case <-overdue.C:
	case <-j.cancelled.done:
	case <-j.session.halting:
	case <-ctx.Done():
	}
	timeout := time.AfterFunc(displayTurnTimeout, turn.leave)
	j.endDisplayTurn = func() {
		if timeout.Stop() {
			turn.leave()
		}
	}
}

// keptOutputRoom is how much of its sandbox's disk may hold output for later readers.
// It counts against disk_mb, and so takes only a share of that.
func (j *job) keptOutputRoom() int64 {
	if j.profile.meter() == nil {
		return wire.MaxKeptSandboxBytes
	}
	return min(j.profile.config.Policy.DiskMB, 4*wire.MaxKeptSandboxBytes>>20) << 20 / 4
}
