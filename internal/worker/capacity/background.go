package capacity

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
)

// lookAgainAfter lets the place of a job that has just ended be given back: its caller hears of the end first.
const lookAgainAfter = 300 * time.Millisecond

// StartBackground counts a background job until End, or refuses it with a *wire.Error if its tenant has its quota of them.
func (u *Usage) StartBackground(ctx context.Context) error {
	started, err := u.tryBackground(ctx)
	if !started && err == nil {
		event.Sleep(ctx, lookAgainAfter)
		started, err = u.tryBackground(ctx)
	}
	if started || err != nil {
		return err
	}
	return queue.OverQuota("the tenant has %d background jobs, which is its quota; nothing ran, and trying again can help once one has ended",
		u.tenant.tenancy.Quotas().Background)
}

func (u *Usage) tryBackground(ctx context.Context) (started bool, err error) {
	t := u.tenant
	if t.tenancy.Quotas().Background == 0 {
		u.ForceBackground()
		return true, nil
	}
	defer event.Notify(t.changed) // in case the place was written down, and is not used
	t.backgroundTurn.Lock()
	defer t.backgroundTurn.Unlock()
	t.mu.Lock()
	counted := u.background // by an earlier attempt
	t.mu.Unlock()
	if counted {
		return true, nil
	}
	granted, err := t.writeBackground(ctx, 1)
	if granted > 0 && err == nil {
		u.ForceBackground()
	}
	return granted > 0, err
}

// ForceBackground counts a background job that is running already, even above the quota.
func (u *Usage) ForceBackground() {
	defer u.lock()()
	if !u.background && !u.ended {
		u.background = true
		u.tenant.addBackground(1)
	}
}

// addBackground needs t.mu.
func (t *Tenant) addBackground(jobs int) {
	t.background += jobs
	if t.tenancy.Quotas().Background > 0 {
		event.Notify(t.changed)
	}
}

func (t *Tenant) backgroundJobs() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.background
}

// writeBackground needs t.backgroundTurn.
func (t *Tenant) writeBackground(ctx context.Context, wanted int) (granted int, err error) {
	running := t.backgroundJobs()
	granted, err = t.tenancy.CountBackground(ctx, running, wanted)
	t.backgroundWritten = running + granted
	if err != nil {
		t.backgroundWritten = unknown
	}
	return granted, err
}

// reportBackground tells the other nodes how many background jobs this one has, if that matters and has changed.
func (t *Tenant) reportBackground(ctx context.Context) (err error) {
	t.backgroundTurn.Lock()
	defer t.backgroundTurn.Unlock()
	if t.tenancy.Quotas().Background > 0 && t.backgroundJobs() != t.backgroundWritten {
		_, err = t.writeBackground(ctx, 0)
	}
	return err
}
