// Package diskspace keeps sandboxes from filling the file systems of the
// worker's machine. It polls free space, which is cheap, and measures volumes
// only when that has moved a long way. When it runs low, the sandboxes whose
// growth explains the fall are stopped.
package diskspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

// A Sandbox describes one that is awake.
type Sandbox struct {
	// Name is the same each time that it wakes.
	Name string
	// Disk, Folders and Guest are as in providers.Volume.
	Disk    string
	Folders []string
	Guest   func() int
	// Measure, if set, returns the bytes in Folders when this process may not read them all.
	Measure func(context.Context) (int64, error)
	// Stop is called at most once, and must not block. The sandbox's processes
	// may have been suspended, and it is for the caller to end them.
	Stop func()
}

// A Watcher watches each file system that holds an awake sandbox. The zero Watcher is ready for use.
type Watcher struct {
	processes processCache

	mu    sync.Mutex
	disks map[uint64]*disk
	// stopped holds the sandboxes that were stopped, by name, until they may run again.
	stopped map[string]stoppedVolume
}

// A stoppedVolume may run again once it takes up no more than allowed, or its disk has room.
type stoppedVolume struct {
	volume  *Volume
	allowed diskusage.Amount
}

func (w *Watcher) diskAt(path string) (*disk, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, fmt.Errorf("find the file system of %s: %w", path, err)
	}
	device := uint64(stat.Dev) //nolint:unconvert // its type differs between systems
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.disks == nil {
		w.disks, w.stopped = map[uint64]*disk{}, map[string]stoppedVolume{}
	}
	if w.disks[device] == nil {
		w.disks[device] = &disk{watcher: w, path: path, volumes: map[*Volume]struct{}{}}
	}
	return w.disks[device], nil
}

// Reserve sets some space aside in dir, if it can, until release is called. The
// space is given back when a sandbox there is stopped, so that the others have
// room even if that one took all the rest in one call.
func (w *Watcher) Reserve(dir string) (release func()) {
	d, err := w.diskAt(dir)
	if err != nil {
		return func() {}
	}
	d.reserve.setDir(dir)
	if now, err := readSpace(dir); err == nil {
		d.reserve.refill(now)
	}
	return func() { d.reserve.setDir("") }
}

func (w *Watcher) known() []*disk {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.disks))
}

// Spare looks at the disk of dir and at those that have held a sandbox. It rates the
// fullest, from 0 with nothing free to 1 with plenty, and names a path on one that is low.
func (w *Watcher) Spare(dir string) (spare float64, low string) {
	paths := []string{dir}
	for _, d := range w.known() {
		paths = append(paths, d.path)
	}
	spare = 1
	for _, path := range paths {
		now, err := readSpace(path)
		if err != nil {
			continue
		}
		spare = min(spare, now.spare())
		if now.below(now.floor) {
			low = cmp.Or(low, path)
		}
	}
	return spare, low
}

// Processes returns those of each sandbox that is being watched and of some others, with their guests, as far as they can be seen.
func (w *Watcher) Processes(others []Sandbox) map[string][]int {
	sandboxes := slices.Clone(others)
	for _, d := range w.known() {
		for _, v := range d.watched() {
			sandboxes = append(sandboxes, v.sandbox)
		}
	}
	byName, began := map[string][]int{}, time.Now()
	for _, s := range sandboxes {
		byName[s.Name] = w.processes.since(began).of(&s)
		if s.Guest != nil {
			byName[s.Name] = append(byName[s.Name], s.Guest())
		}
	}
	return byName
}

// Watch watches a sandbox until its Volume is closed.
func (w *Watcher) Watch(sandbox Sandbox) (*Volume, error) {
	d, err := w.diskAt(sandbox.Disk)
	if err != nil {
		return nil, err
	}
	v := &Volume{sandbox: sandbox, disk: d, woke: time.Now()}
	if err := d.add(v); err != nil {
		return nil, err
	}
	return v, nil
}

// Blocked reports whether a sandbox was stopped, and since then has neither
// removed half of what it was stopped for nor seen its disk get room.
func (w *Watcher) Blocked(ctx context.Context, name string) bool {
	w.mu.Lock()
	d, stopped := w.stopped[name]
	w.mu.Unlock()
	if !stopped {
		return false
	}
	if now, err := readSpace(d.volume.disk.path); err == nil && !now.ample() {
		usage, err := d.volume.measure(ctx, w.processes.since(time.Now()), time.Time{})
		if err == nil && (usage.Total[diskusage.Bytes] > d.allowed[diskusage.Bytes] || usage.Total[diskusage.Inodes] > d.allowed[diskusage.Inodes]) {
			return true
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.stopped, name)
	return false
}

func (w *Watcher) block(v *Volume, allowed diskusage.Amount) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped[v.sandbox.Name] = stoppedVolume{v, allowed}
}

// unblockAll forgets the stopped volumes of a disk that has room again.
func (w *Watcher) unblockAll(d *disk) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, s := range w.stopped {
		if s.volume.disk == d {
			delete(w.stopped, name)
		}
	}
}
