package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
)

const lockRetryInterval = 20 * time.Millisecond

// lockShared keeps eviction out while records and links change. Neither it nor lockExclusive is held for long.
func (s *store) lockShared() (unlock func(), err error) { return s.lockFolder(unix.LOCK_SH) }

func (s *store) lockExclusive() (unlock func(), err error) { return s.lockFolder(unix.LOCK_EX) }

func (s *store) lockFolder(how int) (unlock func(), err error) {
	folder, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(folder.Fd()), how)
	}
	if err != nil {
		folder.Close()
		return nil, &fs.PathError{Op: "lock", Path: s.dir, Err: err}
	}
	return func() {
		_ = unix.Flock(int(folder.Fd()), unix.LOCK_UN) // a child that is being started shares the descriptor
		folder.Close()
	}, nil
}

// tryLock takes the lock of an image or a layer, which ends with the process. The error is statedir.ErrLocked if it is taken.
func (s *store) tryLock(key string) (unlock func(), err error) {
	path := s.path(locksDir, key)
	file, err := statedir.TryLock(path)
	if err != nil {
		return nil, err
	}
	// Each owner removes the file, so this one may be no longer the lock.
	opened, openedErr := file.Stat()
	named, namedErr := os.Stat(path)
	if openedErr != nil || namedErr != nil || !os.SameFile(opened, named) {
		file.Close()
		return nil, statedir.ErrLocked
	}
	return func() {
		_ = os.Remove(path) // one that stays is used again
		file.Close()
	}, nil
}

// lock is tryLock that waits, and calls waiting meanwhile.
func (s *store) lock(ctx context.Context, key string, waiting func()) (unlock func(), err error) {
	for {
		unlock, err := s.tryLock(key)
		if !errors.Is(err, statedir.ErrLocked) {
			return unlock, err
		}
		waiting()
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockRetryInterval):
		}
	}
}
