package main

import (
	"sync"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// batchOrder keeps the input's order among lines of different sessions that meet at a snapshot, or at a session that
// is forked into. A line that changes such a thing waits for the earlier lines that use it, and the later ones wait for it.
type batchOrder struct {
	mu sync.Mutex
	// changers has the latest unanswered line to change each thing, and users those that have used it since.
	changers map[thing]*place
	users    map[thing]map[*place]bool
}

// A thing is a snapshot by its id or name, a user's session, or the list of snapshots.
type thing struct {
	snapshot      string
	user, session string
}

// theList is "used" by each line that adds to it or takes from it, since those need no order among themselves.
var theList thing

// A place is a line's in the order.
type place struct {
	uses, changes []thing
	after         []chan struct{}
	answered      chan struct{}
}

func placeOf(r *api.Request, o client.Options) place {
	p := place{uses: []thing{{user: o.User, session: o.Session}}, answered: make(chan struct{})}
	add := func(things *[]thing, snapshot string) {
		if snapshot != "" {
			*things = append(*things, thing{snapshot: snapshot})
		}
	}
	add(&p.changes, r.Name)
	add(&p.uses, r.From)
	for _, mount := range r.Mounts {
		add(&p.uses, mount.Snapshot)
	}
	for _, session := range r.Into {
		p.changes = append(p.changes, thing{user: o.User, session: session})
	}
	switch r.Op { //nolint:exhaustive // no other meets a snapshot
	case wire.OpSnapshots:
		p.changes = append(p.changes, theList)
	case wire.OpRemoveSnapshot:
		add(&p.changes, r.Snapshot)
		p.uses = append(p.uses, theList)
	case wire.OpSnapshot, wire.OpFork, wire.OpRestore, wire.OpImport, wire.OpExport:
		add(&p.uses, r.Snapshot)
		p.uses = append(p.uses, theList)
	}
	return p
}

// enter is called for each line, in the input's order. So a line only ever waits for earlier ones.
func (o *batchOrder) enter(p *place) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.changers == nil {
		o.changers, o.users = map[thing]*place{}, map[thing]map[*place]bool{}
	}
	for _, t := range p.uses {
		p.follow(o.changers[t])
		if o.users[t] == nil {
			o.users[t] = map[*place]bool{}
		}
		o.users[t][p] = true
	}
	for _, t := range p.changes {
		p.follow(o.changers[t])
		for user := range o.users[t] {
			p.follow(user)
		}
		o.changers[t] = p
		delete(o.users, t)
	}
}

// leave is called once a line has its answer.
func (o *batchOrder) leave(p *place) {
	o.mu.Lock()
	defer o.mu.Unlock()
	close(p.answered)
	for _, t := range p.uses {
		delete(o.users[t], p)
		if len(o.users[t]) == 0 {
			delete(o.users, t)
		}
	}
	for _, t := range p.changes {
		if o.changers[t] == p {
			delete(o.changers, t)
		}
	}
}

func (p *place) follow(earlier *place) {
	if earlier != nil && earlier != p {
		p.after = append(p.after, earlier.answered)
	}
}

// await returns once the line may be sent.
func (p *place) await() {
	for _, answered := range p.after {
		<-answered
	}
}
