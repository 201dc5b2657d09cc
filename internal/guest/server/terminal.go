package server

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// connectTerminal is connect for a job on a terminal, all of whose output counts as stdout.
func (j *job) connectTerminal(pipes *pipes, size wire.Terminal) ([]*os.File, error) {
	master, tty, err := pty.Open()
	if err != nil {
		return nil, wire.Errorf(wire.CodeInternal, "the sandbox cannot make a terminal: %v", err)
	}
	defer master.Close()
	pipes.theirs = append(pipes.theirs, tty)
	screen, err1 := reopen(master)
	keyboard, err2 := reopen(master)
	if err := errors.Join(err1, err2, resize(screen, size)); err != nil {
		screen.Close()
		keyboard.Close()
		return nil, err
	}
	const controlD = 4
	j.input.mu.Lock()
	j.input.pipe, j.input.eof, j.terminal = keyboard, []byte{controlD}, screen
	j.input.mu.Unlock()
	pipes.ours = append(pipes.ours, screen)
	pipes.outputs.Go(func() {
		defer screen.Close() // which hangs up on whatever is left
		copyOutput(screen, pipes.counted(j.output.writer(stream.EventStdout)))
	})
	return []*os.File{tty, tty, tty}, nil
}

// reopen returns a copy of a descriptor that takes deadlines.
func reopen(f *os.File) (copied *os.File, err error) {
	err = onDescriptor(f, func(fd int) (err error) {
		if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			err = unix.SetNonblock(fd, true)
			copied = os.NewFile(uintptr(fd), f.Name())
		}
		return err
	})
	return copied, err
}

func resize(terminal *os.File, size wire.Terminal) error {
	return onDescriptor(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)})
	})
}

// onDescriptor avoids Fd, which would make f blocking.
func onDescriptor(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	failure := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(failure, err)
}
