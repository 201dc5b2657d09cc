package diskspace

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

// maxReserveBytes is the size of a reserve, unless half of the floor is less.
const maxReserveBytes = 64 << 20

// A reserve is space held by a file with no name, which cannot outlast this process.
type reserve struct {
	mu    sync.Mutex
	dir   string // empty if there is to be none
	file  *os.File
	bytes int64
}

func (r *reserve) setDir(dir string) {
	r.mu.Lock()
	r.dir = dir
	r.mu.Unlock()
	r.release()
}

// refill takes the whole reserve if there is ample room, and otherwise enough
// to store a result. It gives up for good on a file system that cannot set any aside.
func (r *reserve) refill(now space) {
	floor := now.floor(diskusage.Bytes)
	var want int64
	switch {
	case now.ample():
		want = min(maxReserveBytes, floor/2)
	case now.free[diskusage.Bytes] > floor/4:
		want = floor / 16
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dir == "" || r.bytes >= want {
		return
	}
	file, err := allocate(r.dir, want)
	if errors.Is(err, unix.ENOSPC) {
		return
	} else if err != nil {
		r.dir = ""
		return
	}
	r.replace(file, want)
}

func (r *reserve) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replace(nil, 0)
}

// replace needs r.mu.
func (r *reserve) replace(file *os.File, bytes int64) {
	if r.file != nil {
		_ = r.file.Truncate(0) // a child that is being forked may hold it open for a moment
		r.file.Close()
	}
	r.file, r.bytes = file, bytes
}
