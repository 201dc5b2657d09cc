package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// views keeps a profile's view up with software that is installed on the host while the worker runs.
type views struct {
	settings providers.Settings

	mu       sync.Mutex
	view     *view
	modified []int64 // the times of systemPrefixes when view was made
}

func newViews(settings providers.Settings) (*views, error) {
	modified := prefixTimes()
	v, err := newView(settings)
	return &views{settings: settings, view: v, modified: modified}, err
}

// latest keeps the view that it has if the host no longer allows a new one.
func (vs *views) latest() *view {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if modified := prefixTimes(); !slices.Equal(modified, vs.modified) {
		if v, err := newView(vs.settings); err == nil {
			vs.view, vs.modified = v, modified
		}
	}
	return vs.view
}

func prefixTimes() []int64 {
	times := make([]int64, len(systemPrefixes))
	for i, dir := range systemPrefixes {
		if info, err := os.Stat(dir); err == nil {
			times[i] = info.ModTime().UnixNano()
		}
	}
	return times
}

// Exposed looks into the running sandbox, whose covers may have been made for
// other paths, have followed a rename, or have gone with a file that was replaced.
func (vs *views) Exposed(guest process.Identity) []string {
	var exposed []string
	for _, cover := range vs.latest().covers {
		if cover.isExposed(func() (fs.FileInfo, error) { return os.Stat(rootOf(guest) + cover.inside) }) {
			exposed = append(exposed, cover.inside)
		}
	}
	return exposed
}

// ExposedInImage follows no symlink, since an image's could lead the worker anywhere on the host.
func (vs *views) ExposedInImage(guest process.Identity) []string {
	var exposed []string
	for _, cover := range vs.latest().covers {
		if cover.shared && cover.isExposed(func() (fs.FileInfo, error) { return statWithin(rootOf(guest), cover.inside) }) {
			exposed = append(exposed, cover.inside)
		}
	}
	return exposed
}

func (c cover) isExposed(statInside func() (fs.FileInfo, error)) bool {
	hidden, err := os.Stat(c.hidden)
	if err != nil {
		return false
	}
	seen, err := statInside()
	absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
	return !absent && (err != nil || os.SameFile(hidden, seen))
}

func rootOf(guest process.Identity) string { return fmt.Sprintf("/proc/%d/root", guest.Pid) }

func statWithin(root, path string) (fs.FileInfo, error) {
	top, err := os.OpenFile(root, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	fd, err := unix.Openat2(int(top.Fd()), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	return file.Stat()
}
