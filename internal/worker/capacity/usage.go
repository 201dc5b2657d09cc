package capacity

import (
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Usage is what one request takes of its tenant's quotas and of worker.concurrency. It is safe for concurrent use.
type Usage struct {
	tenant *Tenant
	party  Party

	// exempt says that the quota of waiting jobs does not refuse it: it frees room, or has been let in before.
	exempt                  bool
	waiting, running, ended bool
	background              bool
	share, concurrency      *Permit
}

// NewUsage returns the usage of a request that has just arrived.
func (t *Tenant) NewUsage(party Party, exempt bool) *Usage {
	return &Usage{tenant: t, party: party, exempt: exempt}
}

func (u *Usage) lock() (unlock func()) {
	u.tenant.mu.Lock()
	return u.tenant.mu.Unlock
}

// StartWaiting counts a request that cannot run yet, or refuses it if the tenant
// has too many such. An agent with none is let in, so that another cannot shut it out.
func (u *Usage) StartWaiting() *wire.Error {
	t := u.tenant
	quota := t.tenancy.Quotas().Waiting
	defer u.lock()()
	if u.waiting || u.ended {
		return nil
	}
	if quota > 0 && !u.exempt && t.waitingByAgent[u.party.Agent] > 0 && t.waiting+t.tenancy.WaitingElsewhere() >= quota {
		return queue.OverQuota("the tenant has %d jobs waiting, which is its quota; nothing ran, and trying again can help once some have run", quota)
	}
	u.exempt, u.waiting = true, true
	t.waiting++
	t.waitingByAgent[u.party.Agent]++
	return nil
}

func (u *Usage) stopWaiting() {
	if !u.waiting {
		return
	}
	t := u.tenant
	u.waiting = false
	t.waiting--
	t.waitingByAgent[u.party.Agent]--
	if t.waitingByAgent[u.party.Agent] == 0 {
		delete(t.waitingByAgent, u.party.Agent)
	}
}

// RequestShare returns a channel that is closed once the tenant's quota lets the job run.
func (u *Usage) RequestShare() <-chan struct{} { return u.request(&u.share, &u.tenant.share) }

// RequestConcurrency returns a channel that is closed once worker.concurrency lets the job run.
func (u *Usage) RequestConcurrency() <-chan struct{} {
	return u.request(&u.concurrency, u.tenant.concurrency)
}

func (u *Usage) request(permit **Permit, from *Semaphore) <-chan struct{} {
	defer u.lock()()
	if *permit == nil {
		*permit = from.Request(u.party)
	}
	return (*permit).Granted()
}

// ForceAcquire takes both permits for a job that is running already, and so cannot wait.
func (u *Usage) ForceAcquire() {
	u.StopRunning()
	defer u.lock()()
	u.share, u.concurrency = u.tenant.share.forceAcquire(), u.tenant.concurrency.forceAcquire()
}

// StartRunning counts a job that has both permits, and reports false if it is counted already.
func (u *Usage) StartRunning() bool {
	defer u.lock()()
	if u.running {
		return false
	}
	u.stopWaiting()
	u.running, u.exempt = true, true
	u.tenant.running++
	return true
}

// StopRunning releases the permits, whether or not they were granted.
func (u *Usage) StopRunning() {
	defer u.lock()()
	u.concurrency.Release()
	u.share.Release()
	u.share, u.concurrency = nil, nil
	if u.running {
		u.running = false
		u.tenant.running--
	}
}

// End says that the request will not wait again, and is no longer a background job.
func (u *Usage) End() {
	defer u.lock()()
	u.stopWaiting()
	if u.background {
		u.tenant.addBackground(-1)
	}
	u.ended, u.background = true, false
}
