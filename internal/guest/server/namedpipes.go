package server

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// readerWait is the longest that a reader waits to open an input that has ended.
const readerWait = 10 * time.Millisecond

// namedPipes are one cell's, for an interpreter that cannot be sent a descriptor. It opens each by
// its file's Name. They are made and removed with the rights of the job's user.
type namedPipes struct {
	options *Options
	user    *account
	// parents are the folders where they may be. The first that takes one is used.
	parents []string
	made    []namedPipe
}

type namedPipe struct {
	folder folder
	name   string
}

func (n *namedPipes) open() (r, w *os.File, err error) {
	for _, parent := range n.parents {
		err = n.user.do(func() (err error) {
			r, w, err = n.openIn(parent)
			return err
		})
		if err == nil {
			return r, w, nil
		}
	}
	return nil, nil, wire.Errorf(wire.CodeQuotaExceeded, "cannot make the context's pipes in %s: %v; make room there with a command that has no context",
		strings.Join(n.parents, " or "), err)
}

func (n *namedPipes) openIn(parent string) (r, w *os.File, err error) {
	dir, err := n.options.openFolder(parent)
	if err != nil {
		return nil, nil, err
	}
	// With this prefix, the next guest removes one that is left behind.
	pipe := namedPipe{dir, stream.ScriptFolderPrefix + rand.Text()[:10]}
	if err := unix.Mkfifo(dir.join(pipe.name), 0o600); err != nil {
		dir.close()
		return nil, nil, err
	}
	n.made = append(n.made, pipe)
	path := filepath.Join(parent, pipe.name)
	if r, err = pipe.openEnd(unix.O_RDONLY, path); err != nil {
		return nil, nil, err
	}
	if w, err = pipe.openEnd(unix.O_WRONLY, path); err != nil {
		r.Close()
		return nil, nil, err
	}
	return r, w, nil
}

// openEnd refuses anything else that a running job has put in the pipe's place.
func (p namedPipe) openEnd(mode int, path string) (*os.File, error) {
	fd, err := unix.Open(p.folder.join(p.name), mode|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	if info, err := file.Stat(); err != nil || info.Mode().Type() != os.ModeNamedPipe {
		file.Close()
		return nil, errors.New("the pipe has been replaced")
	}
	return file, nil
}

// admitReaders keeps opening and closing the first pipe, which is stdin, until it is stopped. A named pipe
// cannot be opened while it has no writer, so `cat /dev/stdin` would otherwise hang once the input has ended.
func (n *namedPipes) admitReaders() (stop func()) {
	var admitting sync.WaitGroup
	stopped, ticks := make(chan struct{}), time.Tick(readerWait)
	admitting.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-ticks:
			}
			_ = n.user.do(func() error { // it fails if a job has removed the pipe
				w, err := n.made[0].openEnd(unix.O_WRONLY, "")
				w.Close()
				return err
			})
		}
	})
	return func() {
		close(stopped)
		admitting.Wait()
	}
}

func (n *namedPipes) remove() {
	for _, pipe := range n.made {
		_ = n.user.do(func() error { return unix.Unlink(pipe.folder.join(pipe.name)) }) // a job may have done so
		pipe.folder.close()
	}
}
