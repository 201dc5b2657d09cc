package server

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

type buffer [stream.MaxPayloadBytes]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// pipes are the guest's side of a process's output and source.
type pipes struct {
	ours   []*os.File
	theirs []*os.File // to close once the process has them
	// outputs counts the pipes that are being read, and sources those that are being written.
	outputs, sources sync.WaitGroup
	// copied counts the bytes that have been read, and writing the pipes whose bytes are being passed on.
	copied, writing atomic.Int64
	// stdin describes the pipe that the process reads, if it has one.
	stdin os.FileInfo
	// named, if set, makes the pipes of stdio and displays.
	named *namedPipes
}

func (p *pipes) open() (r, w *os.File, err error) {
	if p.named != nil {
		return p.named.open()
	}
	return os.Pipe()
}

// counted returns write, with its calls noted for awaitStragglers.
func (p *pipes) counted(write func([]byte)) func([]byte) {
	return func(data []byte) {
		p.writing.Add(1)
		defer p.writing.Add(-1)
		p.copied.Add(int64(len(data)))
		write(data)
	}
}

// from returns a pipe whose content goes to write.
func (p *pipes) from(write func([]byte)) (*os.File, error) {
	r, w, err := p.open()
	if err != nil {
		return nil, err
	}
	p.ours, p.theirs = append(p.ours, r), append(p.theirs, w)
	p.outputs.Go(func() {
		if held := copyOutput(r, p.counted(write)); held {
			go discard(r)
		} else {
			r.Close()
		}
	})
	return w, nil
}

// to returns a pipe that yields text.
func (p *pipes) to(text string) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p.ours, p.theirs = append(p.ours, w), append(p.theirs, r)
	p.sources.Go(func() {
		_, _ = io.WriteString(w, text) // a program need not read it all
		w.Close()
	})
	return r, nil
}

func (p *pipes) closeTheirs() {
	for _, f := range p.theirs {
		f.Close()
	}
}

// drain returns when all that has been written so far is copied. It does not
// wait for the pipes to close, since a background child may hold them.
func (p *pipes) drain() {
	for _, f := range p.ours {
		_ = f.SetDeadline(time.Now()) // fails on one that is done and closed
	}
	p.outputs.Wait()
	p.sources.Wait()
}

// copyOutput copies until the pipe ends, or its deadline passes and what it held
// then is copied. It reports whether a writer may still hold the pipe.
func copyOutput(pipe *os.File, write func([]byte)) (held bool) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := pipe.Read(buf[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return false
		}
		write(buf[:n])
	}
	_ = pipe.SetDeadline(time.Time{})
	// Reading on until the pipe is empty might never end.
	raw, err := pipe.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Control(func(fd uintptr) {
		for left, _ := unix.IoctlGetInt(int(fd), ioctlUnreadBytes); left > 0; {
			n, _ := syscall.Read(int(fd), buf[:min(left, len(buf))])
			if n <= 0 {
				return
			}
			write(buf[:n])
			left -= n
		}
	})
	return true
}

// sink is shared by all discards, so that they cost one buffer and one thread.
var sink struct {
	sync.Mutex
	buffer
}

// discard empties a pipe until it ends, so that a background child that writes
// to it neither blocks nor dies of SIGPIPE.
func discard(pipe *os.File) {
	defer pipe.Close()
	raw, err := pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) (ended bool) {
		for {
			sink.Lock()
			n, err := syscall.Read(int(fd), sink.buffer[:])
			sink.Unlock()
			if n <= 0 {
				return !errors.Is(err, syscall.EAGAIN)
			}
			// The guest's CPU is outside the sandbox's limit, so a flood gets little of it.
			time.Sleep(time.Millisecond)
		}
	})
}
