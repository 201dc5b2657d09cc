package queue

import (
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// elsewhere has the sandboxes that a worker's catalog last saw on other nodes. A record that names one does not
// go away by itself, so if it is missing it was deleted, and its session still belongs to that node.
type elsewhere struct {
	self string

	mu      sync.Mutex
	byPlace map[Place]*SandboxRecord
	// read is when the catalog last was, by the wall clock, which goes on while the host sleeps.
	read time.Time
}

// note does nothing to a nil one.
func (e *elsewhere) note(l *listing) {
	if e == nil || l.Refused {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if node := l.Record.pinnedTo(); node != "" && node != e.self {
		e.byPlace[l.Place] = l.Record.Sandbox
	} else {
		delete(e.byPlace, l.Place)
	}
}

// reading precedes each read of the catalog.
func (e *elsewhere) reading() {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.outdated() {
		e.byPlace = map[Place]*SandboxRecord{}
	}
	e.read = time.Now().Round(0)
}

// outdated reports whether a session may have ended, and its record expired, unseen.
func (e *elsewhere) outdated() bool { return time.Since(e.read) > LogAge }

// standIn returns what to go by for a session that has no record.
func (e *elsewhere) standIn(place Place) (v recordVersion) {
	if e == nil {
		return v
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if sandbox := e.byPlace[place]; sandbox != nil && !e.outdated() {
		v.record = Record{Sandbox: sandbox}
		v.data = wire.Marshal(v.record)
	}
	return v
}
