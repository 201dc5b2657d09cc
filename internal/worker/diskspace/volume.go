package diskspace

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

// A Volume is a sandbox that is being watched. Its methods do nothing on a nil Volume.
type Volume struct {
	sandbox Sandbox
	disk    *disk
	woke    time.Time
	lastJob atomic.Int64 // in Unix nanoseconds
	stopped sync.Once
}

// Close ends the watch.
func (v *Volume) Close() {
	if v != nil {
		v.disk.remove(v)
	}
}

// JobBegan quickens the polls of a small disk, and puts the volume ahead of others when they are measured.
func (v *Volume) JobBegan() {
	if v != nil {
		now := time.Now().UnixNano()
		v.lastJob.Store(now)
		v.disk.lastJob.Store(now)
	}
}

// Check looks at the free space now, and returns once any sandbox that has used
// it up has had its Stop called. While there is room it takes one system call.
func (v *Volume) Check(ctx context.Context) {
	if v == nil {
		return
	}
	if now, err := readSpace(v.disk.path); err == nil && now.low(diskusage.Amount{}) {
		v.disk.judge(ctx, diskusage.Amount{})
	}
}

// FreeBytes returns the free space of the volume's file system, if that is known.
func (v *Volume) FreeBytes() (free int64, known bool) {
	if v == nil {
		return 0, false
	}
	now, err := readSpace(v.disk.path)
	return now.free[diskusage.Bytes], err == nil
}

// DeletedBytes returns the size of the deleted files that the sandbox holds open.
// It may miss the processes that have started within maxAge.
func (v *Volume) DeletedBytes(maxAge time.Duration) int64 {
	if v == nil {
		return 0
	}
	processes := v.disk.watcher.processes.since(time.Now().Add(-maxAge))
	return diskusage.OpenBy(processes.of(&v.sandbox), v.disk.path).DeletedBytes()
}

func (v *Volume) measure(ctx context.Context, processes *processTable, since time.Time) (diskusage.Usage, error) {
	usage, err := diskusage.Measure(ctx, v.sandbox.Folders, diskusage.OpenBy(processes.of(&v.sandbox), v.disk.path), since)
	switch {
	case !errors.Is(err, fs.ErrPermission):
		return usage, err
	case v.sandbox.Measure == nil:
		return usage, nil // what can be seen is better than nothing
	}
	total, err := v.sandbox.Measure(ctx)
	unseen := max(total-usage.Total[diskusage.Bytes], 0)
	usage.Total[diskusage.Bytes] += unseen
	usage.Changed[diskusage.Bytes] += unseen
	return usage, err
}

// stop first suspends the processes that it can, since ending them takes longer than filling a small disk.
func (v *Volume) stop(processes *processTable, allowed diskusage.Amount) {
	v.stopped.Do(func() {
		if v.sandbox.Guest != nil {
			processes.suspend(v.sandbox.Guest())
		}
		v.disk.watcher.block(v, allowed)
		v.disk.reserve.release()
		v.sandbox.Stop()
	})
}
