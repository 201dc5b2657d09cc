package changes

import (
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// surveyors is how many folders are checked side by side, and entriesWorthSharing what one must hold to be handed over.
	surveyors           = 8
	entriesWorthSharing = 64
)

// A survey finds the folders that a scan can pass over. It lists none, since a folder that has kept
// its stamp has kept its names. Whatever it cannot vouch for, errors included, is left to the scan.
type survey struct {
	device uint64
	group  errgroup.Group
}

// markIntact sets intact in the record of the cursor's folder, and in those beneath it.
func markIntact(ctx context.Context, at place, old *record) {
	if old == nil || len(old.children) == 0 || !stampsMappedWrites(at.fd()) { // others may not stamp folders either
		return
	}
	s := &survey{device: at.device}
	s.group.SetLimit(surveyors)
	s.folder(ctx, at.fd(), old, 0)
	_ = s.group.Wait() // none fails
	old.spreadChanges()
}

// folder sets intact by a folder's own entries, whatever is in its subfolders.
func (s *survey) folder(ctx context.Context, fd int, old *record, depth int) {
	var status unix.Stat_t
	if unix.Fstat(fd, &status) != nil || status.Dev != s.device || status.Ino != old.inode || depth > openLevels || ctx.Err() != nil {
		return
	}
	old.intact = s.matches(old, &status)
	for _, child := range old.children {
		switch {
		case child.isDir():
			s.enter(ctx, fd, child, depth+1)
		case old.intact && child.mode != 0:
			// A file of several names is written again if any of them is new.
			old.intact = unix.Fstatat(fd, child.name, &status, unix.AT_SYMLINK_NOFOLLOW) == nil && s.matches(child, &status) && status.Nlink == 1
		}
	}
}

func (s *survey) enter(ctx context.Context, parent int, old *record, depth int) {
	fd, err := openAt(parent, old.name, openFolder|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	check := func() error {
		s.folder(ctx, fd, old, depth)
		_ = unix.Close(fd)
		return nil
	}
	if old.beneath < entriesWorthSharing || !s.group.TryGo(check) {
		_ = check()
	}
}

func (s *survey) matches(old *record, status *unix.Stat_t) bool {
	return old.stamp == stampOf(status) && !old.doubted && status.Dev == s.device
}

// spreadChanges clears intact in each folder above one that lacks it.
func (r *record) spreadChanges() {
	for _, child := range r.children {
		if child.isDir() {
			child.spreadChanges()
			r.intact = r.intact && child.intact
		}
	}
}
