package main

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/term"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// streams is the way to our stdout and stderr for all that comes from a sandbox.
var streams = newStandardStreams()

// standardStreams filter what goes to a terminal, pass anything else byte for byte, and remember a write that failed.
type standardStreams struct {
	stdout, stderr *stream
	// readable ends once a write has found that nobody reads any more.
	readable   context.Context
	markBroken context.CancelFunc
	// failure is the error of the first write that failed.
	failure atomic.Pointer[error]
	// terminal keeps one stream's write out of the middle of the other's escape code.
	terminal sync.Mutex
}

type stream struct {
	of     *standardStreams
	file   *os.File
	filter *display.Filter // nil unless the file is a terminal
}

func newStandardStreams() *standardStreams {
	s := &standardStreams{}
	s.readable, s.markBroken = context.WithCancel(context.Background())
	open := func(file *os.File) *stream {
		if !isTerminal(file) {
			return &stream{of: s, file: file}
		}
		return &stream{of: s, file: file, filter: display.NewFilter(file)}
	}
	s.stdout, s.stderr = open(os.Stdout), open(os.Stderr)
	return s
}

// isTerminal avoids File.Fd, which may change the file's blocking mode.
func isTerminal(file *os.File) (is bool) {
	raw, err := file.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { is = term.IsTerminal(int(fd)) }) == nil && is
}

func (w *stream) Write(p []byte) (int, error) {
	to := io.Writer(w.file)
	if w.filter != nil {
		w.of.terminal.Lock()
		defer w.of.terminal.Unlock()
		to = w.filter
	}
	n, err := to.Write(p)
	if err != nil {
		w.of.fail(err)
	}
	return n, err
}

func (s *standardStreams) fail(err error) {
	s.failure.CompareAndSwap(nil, &err)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		s.markBroken()
	}
}

func (s *standardStreams) isBroken() bool { return s.readable.Err() != nil }
