package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// This file decides where a session goes. Its functions are pure: they see a record and the live workers, in the order of their ids.

// A demand is what an entry needs of its session's owner.
type demand struct {
	profile             string
	protocol            int
	force               bool // it is a forced destroy
	tenant, firstTenant string
}

// A plan lists the nodes that are offered a session, the best first.
type plan struct {
	nodes []string
	// held says that the session is the one node's already.
	held bool
	// abandon says that the taker gives up the sandbox, whose node is gone.
	abandon bool
}

// rounds says how hard each round of offers presses.
func (p plan) rounds() []need {
	switch {
	case p.held:
		return []need{needHeld}
	case len(p.nodes) == 1:
		return []need{needAny}
	}
	return []need{needRoom, needDisk, needAny}
}

// planFor places the session of an entry. held says that the record's holder is alive.
func planFor(r Record, held bool, want demand, workers []*member) plan {
	switch {
	case held:
		return plan{nodes: []string{r.Holder()}, held: true}
	case r.pinnedTo() != "" && want.force: // the profile may have gone with the node
		return plan{nodes: nodesOf(open(workers, want.protocol)), abandon: true}
	case r.pinnedTo() != "":
		return plan{}
	case want.force && r.Sandbox != nil && len(withProfile(workers, want.profile)) == 0:
		// Its profile is gone. Any worker can ask the provider, and one that uses it is likeliest to reach it.
		return plan{nodes: nodesOf(prefer(open(workers, want.protocol), func(m *member) bool {
			return slices.ContainsFunc(m.advert.Profiles, func(p wire.Profile) bool { return p.Type == r.Sandbox.Provider() })
		}))}
	}
	able := capable(workers, want.profile, want.protocol)
	// If the worker that an earlier owner had in mind is gone, any will do, and refuse what it must.
	able = prefer(able, func(m *member) bool { return m.advert.Protocol >= r.Protocol })
	if base := r.Sandbox.Base(); !base.IsZero() {
		able = prefer(able, func(m *member) bool { return lacksFor(m.advert, r.Sandbox, base.Needs) == "" })
	}
	// If no worker's profile serves the tenant, the one that is chosen refuses.
	able = prefer(able, func(m *member) bool {
		return m.advert.Profile(want.profile).Audience.Includes(want.tenant, want.firstTenant)
	})
	return plan{nodes: nodesOf(shortlist(able))}
}

// planRehome places a session that has a sandbox and no entry.
func planRehome(r Record, workers []*member) plan {
	if node := r.pinnedTo(); node != "" {
		return plan{nodes: []string{node}, held: true}
	}
	return plan{nodes: nodesOf(capable(workers, r.Sandbox.Profile, max(r.Protocol, r.leastProtocol())))}
}

// leastProtocol is the lowest that can serve the session's sandbox, whatever its requests need.
func (r Record) leastProtocol() int {
	if r.Sandbox.Base().IsZero() {
		return wire.Protocol1
	}
	return wire.Protocol10
}

// open lists the workers that would take a new session: first those with room, then those that must stop an idle
// sandbox, the full ones, and those with a full disk. Within each, by newest protocol, weight and most room.
func open(workers []*member, protocol int) []*member {
	workers = only(workers, func(m *member) bool { return !m.lease.Draining && m.advert.Protocol >= protocol })
	ease := func(m *member) int {
		switch {
		case m.lease.FullDisk != "":
			return -2
		case m.lease.Full:
			return -1
		}
		return min(max(m.lease.Room, 0), 1)
	}
	slices.SortStableFunc(workers, func(a, b *member) int {
		return cmp.Or(cmp.Compare(ease(b), ease(a)), cmp.Compare(b.advert.Protocol, a.advert.Protocol),
			cmp.Compare(b.lease.weight(), a.lease.weight()), cmp.Compare(b.lease.Room, a.lease.Room))
	})
	return workers
}

// weight is a worker's free places, discounted as its memory or disk runs short.
func (l *Load) weight() int {
	if l.Places <= 0 {
		return l.Places
	}
	return l.Places * (MaxScarcity - l.Scarcity)
}

// maxLongShots is how many workers are asked although their leases, which lag, say that they are full.
const maxLongShots = 8

// shortlist keeps a large fleet that is full from being asked one by one.
func shortlist(sorted []*member) []*member {
	if i := slices.IndexFunc(sorted, func(m *member) bool { return m.lease.Full || m.lease.FullDisk != "" }); i >= 0 {
		return sorted[:min(i+maxLongShots, len(sorted))]
	}
	return sorted
}

// capable is open for the workers that have a profile.
func capable(workers []*member, profile string, protocol int) []*member {
	return open(withProfile(workers, profile), protocol)
}

func withProfile(workers []*member, profile string) []*member {
	return only(workers, func(m *member) bool { return m.advert.Profile(profile) != nil })
}

func only(workers []*member, keep func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(workers), func(m *member) bool { return !keep(m) })
}

// prefer is only, but keeps all if it would keep none.
func prefer(workers []*member, keep func(*member) bool) []*member {
	if some := only(workers, keep); len(some) > 0 {
		return some
	}
	return workers
}

func nodesOf(workers []*member) (nodes []string) {
	for _, m := range workers {
		nodes = append(nodes, m.node)
	}
	return nodes
}

// overdue refuses an entry that has waited for its session's holder until the start deadline. Before that it returns nil.
func overdue(r Record, deadline, now time.Time) *wire.Error {
	if now.Before(deadline) {
		return nil
	}
	return wire.Errorf(wire.CodeSessionUnavailable,
		"the session is on node %s, which did not answer before the start deadline; try again when it is back, or give up its files with destroy --force", r.Holder())
}

// awaitsWorker reports whether it is too early to refuse an entry that no worker has taken.
func awaitsWorker(r Record, deliveries uint64, sinceOneLeft time.Duration) bool {
	return deliveries < graceDeliveries || r.unfinished() && sinceOneLeft < successorTimeout
}

// unserved says why no worker can take a new session, or returns nil if one can.
func unserved(want demand, workers []*member) *wire.Error {
	newest := 0
	for _, m := range withProfile(workers, want.profile) {
		newest = max(newest, m.advert.Protocol)
	}
	switch {
	case len(capable(workers, want.profile, want.protocol)) > 0:
		return nil
	case newest >= want.protocol:
		return wire.Errorf(wire.CodeFleetUnavailable, "every worker that could serve the profile %.80q is draining; nothing ran", want.profile)
	case newest > 0:
		return wire.UnsupportedProtocol(want.protocol, newest)
	}
	return wire.Errorf(wire.CodeNotFound, "no worker serves the profile %.80q", want.profile)
}
