// Package pool keeps sandboxes running that no session has had yet, for warm_pool.
//
// Each is made under an alias, a scope of its own that no request derives, and is handed out once: the session's
// record then keeps the alias. From before a spare is made until a record names it, a note in the state directory
// says that it is unused. Only a sandbox with a note is ever destroyed unasked.
package pool

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// CleanupTimeout bounds a provider's Stop or Destroy.
	CleanupTimeout = 2 * time.Minute
	// refillAfter lets the job that took a sandbox go first, and refillAgain follows a failure.
	refillAfter, refillAgain = 20 * time.Millisecond, 30 * time.Second
	// aliasPrefix bytes of an alias name the node that made it.
	aliasPrefix = 8
)

// A Pool has the spares of all of one worker's profiles. It is safe for concurrent use.
type Pool struct {
	node, dir string
	log       zerolog.Logger
	offers    map[*profile.Profile]chan *Spare

	mu sync.Mutex
	// held has the aliases that are being made, are on offer, or are on their way into a record.
	held map[wire.Digest]bool
	// onOffer has the spares that wait for a session and run on this machine.
	onOffer map[wire.Digest]diskspace.Sandbox
	// orphans has, for each profile that has been swept, the scopes with a volume and no record. They must get that volume back.
	orphans map[*profile.Profile]map[wire.Digest]bool
}

// New returns an empty pool, whose notes are in dir.
func New(node, dir string, profiles []*profile.Profile, log zerolog.Logger) *Pool {
	p := &Pool{
		node: node, dir: dir, log: log, onOffer: map[wire.Digest]diskspace.Sandbox{},
		offers: map[*profile.Profile]chan *Spare{}, held: map[wire.Digest]bool{}, orphans: map[*profile.Profile]map[wire.Digest]bool{},
	}
	for _, each := range profiles {
		p.offers[each] = make(chan *Spare)
	}
	return p
}

func newAlias(node string) (alias wire.Digest) {
	alias = wire.IDDigest("pool of " + node)
	rand.Read(alias[aliasPrefix:])
	return alias
}

// IsAliasOf reports whether a scope is one that a node's pool would make.
func IsAliasOf(scope wire.Digest, node string) bool {
	model := newAlias(node)
	return bytes.Equal(scope[:aliasPrefix], model[:aliasPrefix])
}

// Fill keeps each profile's pool full until ctx ends, and then destroys what is left in it.
func (p *Pool) Fill(ctx context.Context) {
	var fillers sync.WaitGroup
	defer fillers.Wait()
	for each := range p.offers {
		for range each.Config.WarmPool {
			fillers.Go(func() {
				for delay := time.Duration(0); event.Sleep(ctx, delay); {
					delay = refillAgain
					if p.offer(ctx, each) {
						delay = refillAfter
					}
				}
			})
		}
	}
}

// offer makes a sandbox, and reports whether a session took it.
func (p *Pool) offer(ctx context.Context, of *profile.Profile) (taken bool) {
	s := &Spare{Alias: newAlias(p.node), pool: p, provider: of.Provider}
	p.mu.Lock()
	p.held[s.Alias] = true
	p.mu.Unlock()
	err := event.Contain(p.log, func() (err error) {
		if err := statedir.Write(p.note(s.Alias), nil); err != nil {
			return err
		}
		s.sandbox, err = of.Provider.Open(ctx, providers.Ref{Scope: s.Alias})
		return err
	})
	if err == nil {
		defer p.noteOffer(s)()
		p.log.Info().Str("event", "pooled").Str("profile", of.Config.Name).Msg("a sandbox is ready for a new session")
		select {
		case p.offers[of] <- s:
			return true
		case <-s.sandbox.Lost():
		case <-ctx.Done():
		}
		_ = s.sandbox.Close() // it is destroyed next
	} else if ctx.Err() == nil {
		p.log.Warn().Err(err).Str("profile", of.Config.Name).Msg("could not fill a warm pool")
	}
	s.Destroy(ctx)
	s.Release()
	return false
}

// noteOffer has OnOffer return a spare until remove is called.
func (p *Pool) noteOffer(s *Spare) (remove func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := s.sandbox.Info().Volume; at != nil {
		p.onOffer[s.Alias] = diskspace.Sandbox{Name: s.Alias.String(), Folders: at.Folders, Guest: at.Guest}
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.onOffer, s.Alias)
	}
}

// OnOffer returns the spares that wait for a session and run on this machine.
func (p *Pool) OnOffer() []diskspace.Sandbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.onOffer))
}

// Take returns a spare for the new session with this scope, or nil.
func (p *Pool) Take(of *profile.Profile, scope wire.Digest) *Spare {
	p.mu.Lock()
	orphans, swept := p.orphans[of]
	p.mu.Unlock()
	if !swept || orphans[scope] { // before the first sweep, any may be one
		return nil
	}
	select {
	case s := <-p.offers[of]:
		_ = s.sandbox.Close() // the session opens it again
		return s
	default:
		return nil
	}
}

// SetOrphans says which scopes have a volume of a profile's provider, and no record.
func (p *Pool) SetOrphans(of *profile.Profile, scopes map[wire.Digest]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.orphans[of] = scopes
}

// Held returns the aliases that a sweep must leave alone. Any other that is to be in a record is there already.
func (p *Pool) Held() map[wire.Digest]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.held)
}

// Leftovers returns the aliases that have a note and are not held, as after a crash. None of them will be handed out.
func (p *Pool) Leftovers() map[wire.Digest]bool {
	notes, _ := os.ReadDir(p.dir) // there is none without a pool
	held, leftovers := p.Held(), map[wire.Digest]bool{}
	for _, note := range notes {
		alias, err := hex.DecodeString(note.Name())
		if err == nil && len(alias) == len(wire.Digest{}) && !held[wire.Digest(alias)] {
			leftovers[wire.Digest(alias)] = true
		}
	}
	return leftovers
}

// RemoveNote says that an alias is no unused sandbox's: a record names it, or it has been destroyed.
func (p *Pool) RemoveNote(alias wire.Digest) error {
	if err := statedir.Remove(p.note(alias)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (p *Pool) note(alias wire.Digest) string { return filepath.Join(p.dir, alias.String()) }
