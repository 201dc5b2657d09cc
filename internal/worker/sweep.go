package worker

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	sweepEvery = 10 * time.Minute
	// sweepAgain follows a sweep that could not finish, or that met a sandbox which may be in the making.
	sweepAgain = 15 * time.Second
	shedAgain  = 5 * time.Second
)

// Maintain implements queue.Handler. It sweeps at once, when a peer has gone, and from time to time.
func (m *member) Maintain(ctx context.Context) {
	interval := sweepEvery
	for _, p := range m.profiles {
		if after := p.config.DestroyAfter; after > 0 {
			interval = min(interval, max(after/2, time.Second))
		}
	}
	reported := map[providers.Handle]bool{}
	for {
		var unsure bool
		err := contain(m.log, func() (err error) {
			if err := m.stranded.refresh(ctx); err != nil { // first, since a provider may be slow to list
				return err
			}
			unsure, err = m.sweep(ctx, reported)
			return err
		})
		if err != nil && ctx.Err() == nil {
			m.log.Warn().Err(err).Msg("could not finish a sweep")
		}
		wait := interval
		if m.queue.Draining() { // a worker to take them may come later
			m.shed()
			wait = min(wait, shedAgain)
		}
		if unsure || err != nil {
			wait = min(wait, sweepAgain)
		}
		m.log.Debug().Str("event", "sweep").Msg("finished a sweep")
		if !m.queue.AwaitChange(ctx, wait) {
			return
		}
	}
}

// A stray is a sandbox that no record has been seen to name.
type stray struct {
	providers.Listing
	provider providers.Provider
}

// sweep ends the compute of sandboxes that no session knows, and finds owners
// for the sessions that need one for their idle stop or their destroy_after.
func (m *member) sweep(ctx context.Context, reported map[providers.Handle]bool) (unsure bool, err error) {
	m.pool.update(func() { maps.DeleteFunc(m.pool.ours, func(_ wire.Digest, recorded bool) bool { return recorded }) })
	// Listed first: a sandbox is made only under a record with an owner, so the records then account for all.
	strays := map[providers.Handle]stray{}
	for _, p := range m.profiles {
		listings, failure := p.provider.List(ctx)
		err = errors.Join(err, failure)
		for _, listing := range listings {
			strays[listing.Handle] = stray{listing, p.provider}
		}
	}
	records, failure := m.queue.Sessions(ctx)
	if failure != nil {
		return false, failure
	}
	owned := map[wire.Digest]bool{}
	for place, r := range records {
		if owned[place.Scope] = r.Owner != ""; r.Sandbox != nil {
			delete(strays, providers.Handle(r.Sandbox.Handle))
			unsure = m.needsOwner(r) && !m.queue.Rehome(ctx, place, r) || unsure
		}
	}

	orphans := map[wire.Digest]bool{}
	for _, s := range strays {
		orphans[s.Scope] = true
	}
	if err == nil {
		m.pool.update(func() { m.pool.orphans = orphans })
	}
	for handle, s := range strays {
		if reported[handle] && !s.Running || m.isSpare(s.Scope) {
			continue
		}
		if owned[s.Scope] || !m.scopes.tryEnter(s.Scope) {
			unsure = true
			continue
		}
		// The walk of the records takes a while, and another worker may have opened it since.
		used, failure := m.queue.InUse(ctx, s.Scope, string(handle))
		if failure == nil && !used {
			failure = m.discard(ctx, s)
		}
		m.scopes.leave(s.Scope)
		unsure = unsure || used
		if err = errors.Join(err, failure); failure == nil && !used {
			reported[handle] = true
			m.log.Warn().Str("event", "swept").Str("handle", string(handle)).
				Msg("a sandbox belongs to no session; its compute is gone, and its files, if any, are kept in case its session comes back")
		}
	}
	return unsure, err
}

func (m *member) discard(ctx context.Context, s stray) error {
	if err := m.queue.AwaitLease(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	if discarder, ok := s.provider.(providers.Discarder); ok {
		return discarder.Discard(ctx, s.Handle)
	}
	return s.provider.Stop(ctx, s.Handle)
}

// needsOwner reports whether this worker should find an owner for a session that has a sandbox, although no request asks it to.
func (m *member) needsOwner(r queue.Record) bool {
	sandbox := r.Sandbox
	if sandbox.Node != "" && sandbox.Node != m.node || m.profileOf(sandbox) == nil {
		return false
	}
	if r.Owner != "" {
		return !m.queue.Lives(r.Owner)
	}
	return sandbox.NeedsStopping() || m.outlived(sandbox)
}

// outlived reports whether a sandbox has gone unused for its profile's destroy_after, or its lifetime is over.
func (w *Worker) outlived(sandbox *queue.SandboxRecord) bool {
	p := w.profileOf(sandbox)
	return sandbox.Tenure.Over(time.Now()) || p != nil && p.config.DestroyAfter > 0 && time.Since(sandbox.LastUsed.Time()) >= p.config.DestroyAfter
}
