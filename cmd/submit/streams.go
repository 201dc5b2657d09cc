package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/term"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// streams is the way to our stdout and stderr for all that comes from a sandbox.
var streams = newStandardStreams()

// standardStreams filter what goes to a terminal, pass anything else byte for byte, and remember a write that failed.
type standardStreams struct {
	stdout, stderr *stream
	// broken is closed once a write has found that nobody reads any more.
	broken chan struct{}

	mu      sync.Mutex
	failure error
	// terminal keeps one stream's write out of the middle of the other's escape code.
	terminal sync.Mutex
}

type stream struct {
	of     *standardStreams
	file   *os.File
	filter *display.Filter // nil unless the file is a terminal
}

func newStandardStreams() *standardStreams {
	s := &standardStreams{broken: make(chan struct{})}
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failure = err
	}
	if readerLeft := errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET); readerLeft && !s.isBroken() {
		close(s.broken)
	}
}

// err returns the error of the first write that failed.
func (s *standardStreams) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

func (s *standardStreams) isBroken() bool {
	select {
	case <-s.broken:
		return true
	default:
		return false
	}
}

// surviveBrokenPipe makes a write to a closed stdout fail, where it would end the program, so that the job can be cancelled.
// The signal itself means nothing: a write to any broken socket raises it. Ignoring it would be inherited by a local fleet.
func surviveBrokenPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// allowFullScreen widens stdout's filter for a shell, if the terminal's answers will go to that shell and not to the user's own.
func (s *standardStreams) allowFullScreen() (restore func()) {
	if s.stdout.filter == nil || !isTerminal(os.Stdin) {
		return func() {}
	}
	s.stdout.filter = display.NewShellFilter(s.stdout.file)
	return func() { _ = s.stdout.filter.Restore() } // the terminal may have hung up
}
