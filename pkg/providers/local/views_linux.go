package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"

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
func (b *backend) Exposed(guest process.Identity) []string {
	var exposed []string
	for _, cover := range b.views.latest().covers {
		hidden, err := os.Stat(cover.hidden)
		if err != nil {
			continue
		}
		seen, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", guest.Pid, cover.inside))
		absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
		if !absent && (err != nil || os.SameFile(hidden, seen)) {
			exposed = append(exposed, cover.inside)
		}
	}
	return exposed
}
