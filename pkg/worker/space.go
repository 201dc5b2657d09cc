package worker

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// reserveBytes of the state directory's disk, or a tenth of a small one, are kept for accepted work.
const reserveBytes = 128 << 20

// checkSpace refuses new work that there may be no room to record. What frees room still passes.
func (s *session) checkSpace(ctx context.Context, t *ticket) *wire.Error {
	if t.exempt || t.inherited { // an earlier owner may have let it in
		return nil
	}
	if refusal := s.tenant.CheckStorage(ctx); refusal != nil {
		return refusal
	}
	if !freesDisk(t.heading.Op) && s.ownDisk.full(s.options.StateDir) {
		return queue.OverQuota("the worker's disk is nearly full, so nothing ran; until it has room, only ls, stat, get, rm and destroy work")
	}
	return nil
}

// ownDisk remembers for a moment that a file system had room.
type ownDisk struct {
	mu   sync.Mutex
	fine time.Time
}

func (d *ownDisk) full(dir string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.fine) < 100*time.Millisecond {
		return false
	}
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) == nil && fs.Bavail*uint64(fs.Bsize) < min(reserveBytes, fs.Blocks*uint64(fs.Bsize)/10) {
		return true
	}
	d.fine = time.Now()
	return false
}
