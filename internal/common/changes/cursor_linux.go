package changes

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// openLevels is how many of the folders above a cursor stay open. It returns to deeper ones by "..".
	openLevels = 32
	openFolder = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

	toRead  = unix.R_OK | unix.X_OK
	toWrite = toRead | unix.W_OK
)

var errMoved = errors.New("it changed while it was being read")

// A cursor is a place in a tree. It moves one name at a time and through no symlink,
// so a path may have any length. A folder that denies it access is unlocked until it leaves.
type cursor struct {
	access uint32
	levels []level
	names  []string // of all levels but the first
}

type level struct {
	fd     int
	status unix.Stat_t
	// relock says that the folder gets the mode in status when the cursor leaves.
	relock bool
}

func openCursor(path string, access uint32) (*cursor, error) {
	c := &cursor{access: access}
	top, err := c.open(unix.AT_FDCWD, path+"/", 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	c.levels = []level{top}
	return c, nil
}

func (c *cursor) here() *level { return &c.levels[len(c.levels)-1] }

func (c *cursor) fd() int { return c.here().fd }

func (c *cursor) open(parent int, name string, flags int) (l level, err error) {
	if err := unix.Fstatat(parent, name, &l.status, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return l, err
	}
	if l.status.Mode&unix.S_IFMT != unix.S_IFDIR {
		return l, unix.ENOTDIR
	}
	if l.status.Mode>>6&c.access != c.access && unix.Faccessat(parent, name, c.access, unix.AT_EACCESS) != nil {
		l.relock = chmodAt(parent, name, l.status.Mode|c.access<<6) == nil // or the step that needs the access fails
	}
	l.fd, err = openAt(parent, name, openFolder|flags, 0)
	if err != nil && l.relock {
		_ = chmodAt(parent, name, l.status.Mode)
	}
	return l, err
}

// down fails with ENOTDIR at a symlink.
func (c *cursor) down(name string) error {
	next, err := c.open(c.fd(), name, unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	if len(c.levels) > openLevels {
		_ = unix.Close(c.fd())
		c.here().fd = -1
	}
	c.levels, c.names = append(c.levels, next), append(c.names, name)
	return nil
}

// up always leaves the folder. After an error, the cursor may be good only for close.
func (c *cursor) up() (err error) {
	left := *c.here()
	c.levels, c.names = c.levels[:len(c.levels)-1], c.names[:len(c.names)-1]
	if parent := c.here(); parent.fd < 0 {
		parent.fd, err = openSame(left.fd, "..", openFolder, parent.status.Ino)
	}
	return errors.Join(err, left.close())
}

// moveTo stops at the last folder that it can reach.
func (c *cursor) moveTo(names []string) error {
	shared := 0
	for shared < min(len(names), len(c.names)) && names[shared] == c.names[shared] {
		shared++
	}
	for len(c.names) > shared {
		if err := c.up(); err != nil {
			return err
		}
	}
	for _, name := range names[shared:] {
		if err := c.down(name); err != nil {
			return err
		}
	}
	return nil
}

func (c *cursor) close() (err error) {
	for len(c.names) > 0 {
		err = errors.Join(err, c.up())
	}
	return errors.Join(err, c.here().close())
}

func (l level) close() (err error) {
	if l.relock {
		err = unix.Fchmod(l.fd, l.status.Mode&0o7777)
	}
	_ = unix.Close(l.fd)
	return err
}

// list returns the names in the cursor's folder, in no order.
func (c *cursor) list(buffer []byte) (names []string, err error) {
	if _, err := unix.Seek(c.fd(), 0, 0); err != nil {
		return nil, err
	}
	for {
		n, err := unix.Getdents(c.fd(), buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

func openAt(parent int, name string, flags int, mode uint32) (int, error) {
	for {
		fd, err := unix.Openat(parent, name, flags|unix.O_CLOEXEC, mode)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// openSame fails if the name has passed to another file.
func openSame(parent int, name string, flags int, inode uint64) (int, error) {
	fd, err := openAt(parent, name, flags, 0)
	if err != nil {
		return -1, err
	}
	var status unix.Stat_t
	if unix.Fstat(fd, &status) != nil || status.Ino != inode {
		_ = unix.Close(fd)
		return -1, errMoved
	}
	return fd, nil
}

// chmodAt follows no symlink, which fchmodat can only promise from Linux 6.6.
func chmodAt(parent int, name string, mode uint32) error {
	fd, err := openAt(parent, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Chmod(pathOf(fd), mode&0o7777)
}

// pathOf names the very file that a descriptor has open.
func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func readLink(parent int, name string, buffer []byte) (string, error) {
	n, err := unix.Readlinkat(parent, name, buffer)
	return string(buffer[:max(n, 0)]), err
}
