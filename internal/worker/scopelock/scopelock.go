// Package scopelock keeps a session, a sweep and a survey off each other's sandbox.
package scopelock

import (
	"context"
	"sync"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Locks holds one lock for each scope. The zero value is ready for use.
type Locks struct {
	mu   sync.Mutex
	held map[wire.Digest]chan struct{} // closed at Unlock
}

// TryLock takes a scope's lock if it is free, and reports whether it did.
func (l *Locks) TryLock(scope wire.Digest) bool { return l.take(scope) == nil }

// Lock waits for a scope's lock. It returns the cause of ctx if that ends first.
func (l *Locks) Lock(ctx context.Context, scope wire.Digest) error {
	for {
		unlocked := l.take(scope)
		if unlocked == nil {
			return nil
		}
		select {
		case <-unlocked:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Unlock frees a scope's lock, which must be held.
func (l *Locks) Unlock(scope wire.Digest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[scope])
	delete(l.held, scope)
}

// take returns nil if it got the lock, and otherwise the channel that its holder will close.
func (l *Locks) take(scope wire.Digest) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if unlocked, held := l.held[scope]; held {
		return unlocked
	}
	if l.held == nil {
		l.held = map[wire.Digest]chan struct{}{}
	}
	l.held[scope] = make(chan struct{})
	return nil
}
