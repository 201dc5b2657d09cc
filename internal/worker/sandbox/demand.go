package sandbox

import (
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/event"
)

// A Use is one job's hold on the sandbox. While there is one, only Restart stops the sandbox.
type Use struct {
	// Granted is closed once worker.max_sandboxes and worker.memory_mb have room for the sandbox.
	Granted <-chan struct{}

	cancel    func()
	cancelled bool
}

// A demand is what wants a sandbox awake, and the slot that lets it be. The Owner's mutex guards it.
type demand struct {
	limiter *capacity.SandboxLimiter
	name    string
	slot    *capacity.Slot
	uses    map[*Use]struct{}
	// expected counts the session's open requests, and yielding those that wait for their tenant's quota.
	expected, yielding int
	idleSince          time.Time
}

func (d *demand) addUse(cancel func()) *Use {
	use := &Use{Granted: d.slot.Granted(), cancel: cancel}
	d.uses[use] = struct{}{}
	return use
}

// forceSlot counts a sandbox that is awake already.
func (d *demand) forceSlot() {
	if d.slot == nil {
		d.slot = d.limiter.ForceAcquire(d.name)
	}
}

// keepSlot reports false if the sandbox must stop before its next job, to let another session have its slot.
func (d *demand) keepSlot() bool {
	if d.slot == nil {
		return true
	}
	if d.limiter.Stuck() {
		d.slot.Offer()
	}
	return d.slot.Keep()
}

// fitSlot gives up a slot that is not needed, and offers one that is idle to other sessions.
func (d *demand) fitSlot(state State) {
	switch {
	case d.slot == nil, state.changing():
	case len(d.uses) > 0:
		d.slot.Keep()
	case state.Asleep(), !event.Closed(d.slot.Granted()):
		d.releaseSlot()
	case d.expected == 0, d.yielding > 0:
		d.slot.Offer()
	default:
		d.slot.Keep()
	}
}

func (d *demand) releaseSlot() {
	if d.slot != nil {
		d.slot.Release()
		d.slot = nil
	}
}

// takeCancels returns the cancel of each use that has not had it yet, to be called without the mutex.
func (d *demand) takeCancels() (cancels []func()) {
	for use := range d.uses {
		if !use.cancelled {
			use.cancelled, cancels = true, append(cancels, use.cancel)
		}
	}
	return cancels
}
