package diskspace

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// allocate returns a file with no name that takes up some bytes. It writes none.
func allocate(dir string, bytes int64) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(int(file.Fd()), 0, 0, bytes)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
