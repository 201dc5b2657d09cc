package worker

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// refillAfter lets the job that took a sandbox go first, and refillAgain follows a failure.
	refillAfter, refillAgain = 20 * time.Millisecond, 30 * time.Second
	// aliasPrefix bytes of an alias name the node that made it.
	aliasPrefix = 8
)

// A pool keeps sandboxes running that no session has had. Each is made under an
// alias, a scope of its own that no request derives, and is handed out once: the
// session's record then keeps the alias, for as long as the sandbox lasts.
type pool struct {
	// dir has a note for each that is unused, which is all that lets one be destroyed after a crash.
	dir string

	mu sync.Mutex
	// ours holds the aliases that a sweep must leave alone, and whether the next will find each in a record.
	ours map[wire.Digest]bool
	// orphans are scopes that have a volume and no record. They must get that volume back.
	orphans map[wire.Digest]bool
}

type spare struct {
	alias   wire.Digest
	sandbox providers.Sandbox // open, so that its guest stays
}

func aliasOf(node string) (alias wire.Digest) {
	alias = wire.IDDigest("pool of " + node)
	rand.Read(alias[aliasPrefix:])
	return alias
}

func isAliasOf(scope wire.Digest, node string) bool {
	model := aliasOf(node)
	return bytes.Equal(scope[:aliasPrefix], model[:aliasPrefix])
}

func (l *pool) note(alias wire.Digest) string { return filepath.Join(l.dir, alias.String()) }

func (l *pool) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// keepPools fills each profile's until ctx ends or the worker halts, and then destroys what is left.
func (w *Worker) keepPools(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var fillers conc.WaitGroup
	defer fillers.Wait()
	w.destroyUnused(ctx)
	for _, p := range w.profiles {
		for range p.config.WarmPool {
			fillers.Go(func() {
				for delay := time.Duration(0); waitFor(ctx, delay); {
					if delay = refillAfter; !w.offerSpare(ctx, p) {
						delay = refillAgain
					}
				}
			})
		}
	}
	select {
	case <-ctx.Done():
	case <-w.halting:
		cancel()
	}
}

// offerSpare makes a sandbox, and reports whether a session took it.
func (w *Worker) offerSpare(ctx context.Context, p *profile) bool {
	s := spare{alias: aliasOf(w.node)}
	w.pool.update(func() { w.pool.ours[s.alias] = false })
	err := statedir.Write(w.pool.note(s.alias), nil)
	if err == nil {
		err = contain(w.log, func() (err error) {
			s.sandbox, err = p.provider.Open(ctx, providers.Ref{Scope: s.alias})
			return err
		})
	}
	if err == nil {
		w.log.Info().Str("event", "pooled").Str("profile", p.config.Name).Msg("a sandbox is ready for a new session")
		select {
		case p.spares <- s:
			return true
		case <-s.sandbox.Lost():
		case <-ctx.Done():
		}
		_ = s.sandbox.Close()
	} else if ctx.Err() == nil {
		w.log.Warn().Err(err).Str("profile", p.config.Name).Msg("could not fill a warm pool")
	}
	cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	w.destroySpare(cleaning, s.alias)
	return false
}

// takeSpare returns the alias of a running sandbox for a new session, or nil.
func (w *Worker) takeSpare(p *profile, scope wire.Digest) *wire.Digest {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	if w.pool.orphans == nil || w.pool.orphans[scope] { // before the first sweep, any may be one
		return nil
	}
	select {
	case s := <-p.spares:
		_ = s.sandbox.Close()
		return &s.alias
	default:
		return nil
	}
}

// markUsed must have reached the disk before a job runs in the sandbox.
func (l *pool) markUsed(alias wire.Digest) error { return statedir.Remove(l.note(alias)) }

// destroyUnused removes what an earlier run of this node left in its pools.
func (w *Worker) destroyUnused(ctx context.Context) {
	notes, _ := os.ReadDir(w.pool.dir) // there is none without a pool
	for _, note := range notes {
		if alias, err := hex.DecodeString(note.Name()); err == nil && len(alias) == len(wire.Digest{}) {
			w.destroySpare(ctx, wire.Digest(alias))
		}
	}
}

func (w *Worker) destroySpare(ctx context.Context, alias wire.Digest) {
	var errs []error
	for _, p := range w.profiles {
		listings, err := p.provider.List(ctx)
		errs = append(errs, err)
		for _, listing := range listings {
			if listing.Scope == alias {
				errs = append(errs, p.provider.Destroy(ctx, listing.Handle))
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		w.log.Warn().Err(err).Msg("could not destroy an unused sandbox; the worker's next start tries again")
		return
	}
	_ = os.Remove(w.pool.note(alias))
	w.pool.update(func() { delete(w.pool.ours, alias) })
}

// isSpare reports whether a sandbox that no record names may be in a live node's pool, or on its way out of one.
func (m *member) isSpare(scope wire.Digest) (is bool) {
	m.pool.update(func() { _, is = m.pool.ours[scope] })
	for _, node := range m.queue.Peers() {
		is = is || isAliasOf(scope, node)
	}
	return is
}
