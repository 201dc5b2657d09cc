package scopelock_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/scopelock"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestLock_PassesToOneWaiterAtATimeWithNoDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks scopelock.Locks
		var holders sync.WaitGroup
		const turn = time.Millisecond
		began := time.Now()
		for range 5 {
			holders.Go(func() {
				if err := locks.Lock(t.Context(), wire.Digest{1}); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(turn)
				locks.Unlock(wire.Digest{1})
			})
		}
		holders.Wait()
		if took := time.Since(began); took != 5*turn {
			t.Errorf("five turns took %v, want %v", took, 5*turn)
		}
	})
}

func TestLock_GivesUpWithItsContextAndLeavesOtherScopesFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locks scopelock.Locks
		if !locks.TryLock(wire.Digest{1}) || !locks.TryLock(wire.Digest{2}) || locks.TryLock(wire.Digest{1}) {
			t.Fatal("TryLock must succeed once for each scope")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := locks.Lock(ctx, wire.Digest{1}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Lock = %v, want the deadline's error", err)
		}
		locks.Unlock(wire.Digest{1})
		if !locks.TryLock(wire.Digest{1}) {
			t.Error("a waiter that gave up kept the lock")
		}
	})
}
