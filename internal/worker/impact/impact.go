// Package impact says what a new configuration would do to a fleet's sessions, before any worker has it.
package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Effect is what becomes of a session.
type Effect int

// The effects, the gravest last.
const (
	None Effect = iota
	// MayRestart says that the sandbox is awake and its profile changes, and that its provider cannot say more from here.
	MayRestart
	// Restarts says that the sandbox loses its processes at its next job, and keeps its files.
	Restarts
	// Refused says that the profile stops serving the session's tenant.
	Refused
	// Stranded says that no profile would lead to the session's files.
	Stranded
	// Destroyed says that the session is past the new destroy_after.
	Destroyed
)

func (e Effect) String() string {
	return [...]string{"none", "may restart", "restarts", "refused", "stranded", "destroyed"}[e]
}

// LosesFiles reports whether the session's files go out of its reach.
func (e Effect) LosesFiles() bool { return e >= Refused }

// A Change is the effect on one session.
type Change struct {
	Effect  Effect
	Place   queue.Place
	Sandbox *queue.SandboxRecord
}

// Of returns the sessions that are affected, the gravest first. The configuration is taken to go
// to the node of advert and to each worker that now has the same profiles, or to all if that node is no member.
func Of(ctx context.Context, conn *queue.Conn, advert *wire.Advert, profiles *profile.Set) ([]Change, error) {
	workers, err := conn.Nodes().List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the workers: %w", err)
	}
	records, err := conn.Catalog().All(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the sessions: %w", err)
	}
	f := newForecast(workers, advert, profiles)
	if len(records) > 0 { // so the fleet has a first tenant, and none is recorded by asking
		if f.firstTenant, err = conn.Directory().FirstTenant(ctx); err != nil {
			return nil, fmt.Errorf("find the first tenant: %w", err)
		}
	}
	var changes []Change
	for place, record := range records {
		effect, err := f.effectOn(ctx, place, record)
		if err != nil {
			return nil, fmt.Errorf("look at the sandbox of scope %s: %w", place.Scope, err)
		}
		if effect != None {
			changes = append(changes, Change{effect, place, record.Sandbox})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(b.Effect, a.Effect), cmp.Compare(a.Sandbox.Profile, b.Sandbox.Profile),
			cmp.Compare(a.Place.Tenant, b.Place.Tenant), cmp.Compare(a.Place.Agent, b.Place.Agent), cmp.Compare(a.Sandbox.Session, b.Sandbox.Session))
	})
	return changes, nil
}

// A forecast compares the fleet as it is with the fleet as it would be.
type forecast struct {
	node        string
	profiles    *profile.Set
	firstTenant string
	// before and after are the workers' adverts.
	before, after []*wire.Advert
	// changing has the present advert of each node that takes the configuration; nil for this one, if it is no member.
	changing map[string]*wire.Advert
}

func newForecast(workers []queue.Worker, advert *wire.Advert, profiles *profile.Set) *forecast {
	f := &forecast{node: advert.Node, profiles: profiles, after: []*wire.Advert{advert}, changing: map[string]*wire.Advert{advert.Node: nil}}
	for _, w := range workers {
		if w.Advert == nil {
			continue
		}
		f.before = append(f.before, w.Advert)
		if w.Node == f.node {
			f.changing[w.Node] = w.Advert
		}
	}
	own := f.changing[f.node]
	for _, peer := range f.before {
		switch {
		case peer == own:
		case own == nil || slices.EqualFunc(own.Profiles, peer.Profiles, func(a, b wire.Profile) bool { return a.Name == b.Name && a.Digest == b.Digest }):
			changed := *advert
			changed.Node = peer.Node
			f.changing[peer.Node], f.after = peer, append(f.after, &changed)
		default:
			f.after = append(f.after, peer)
		}
	}
	return f
}

func (f *forecast) effectOn(ctx context.Context, place queue.Place, record queue.Record) (Effect, error) {
	sandbox := record.Sandbox
	if sandbox == nil || sandbox.Mode == wire.PerCall || sandbox.Tenure.Over(time.Now()) {
		return None, nil
	}
	present, changes := f.changing[record.Holder()]
	if record.Holder() == "" {
		present, changes = f.anyWith(sandbox.Profile), true
	}
	p, known := f.profiles.Of(sandbox), present != nil
	var old *wire.Profile
	if known {
		old = present.Profile(sandbox.Profile)
	}
	switch {
	case !changes:
		return None, nil
	case f.profiles.Outlived(sandbox):
		return Destroyed, nil
	case sandbox.Stranded(f.after):
		if known && sandbox.Stranded(f.before) { // it is so already
			return None, nil
		}
		return Stranded, nil
	case p == nil: // it moves to a worker that keeps its profile
		return None, nil
	case !p.Public.Audience.Includes(place.Tenant, f.firstTenant) && (old == nil || old.Audience.Includes(place.Tenant, f.firstTenant)):
		return Refused, nil
	case sandbox.Boot == "" || sandbox.Attached:
		return None, nil
	}
	return f.effectOnCompute(ctx, sandbox, old, p)
}

// anyWith returns the advert of a worker that has a profile, or else of any, or nil if there is none.
func (f *forecast) anyWith(name string) (found *wire.Advert) {
	for _, found = range f.before {
		if found.Profile(name) != nil {
			break
		}
	}
	return found
}

// effectOnCompute is for a sandbox that is awake. old is its profile as its worker has it now, if that is known.
func (f *forecast) effectOnCompute(ctx context.Context, sandbox *queue.SandboxRecord, old *wire.Profile, p *profile.Profile) (Effect, error) {
	inReach := sandbox.Node == "" || sandbox.Node == f.node
	// A check that lacks the worker's rights, such as its cgroup, would find every sandbox outdated.
	sameRights := old == nil || slices.Equal(old.Capabilities.Enforces, p.Public.Capabilities.Enforces)
	if p.Abilities.Comparer != nil && inReach && sameRights {
		outdated, err := p.Abilities.Comparer.Outdated(ctx, providers.Handle(sandbox.Handle))
		if !outdated {
			return None, err
		}
		return Restarts, err
	}
	if old != nil && old.Digest == p.Public.Digest {
		return None, nil
	}
	return MayRestart, nil
}
