package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/textfile"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	maxLineBytes = 4 << 20
	// Reading pauses while this many lines, or bytes of lines, are unanswered.
	maxOpenLines = 1 << 16
	maxOpenBytes = 256 << 20
	// sessionWindow is how many requests of one session are accepted ahead of
	// their results, so that a long batch does not outwait its start deadlines.
	sessionWindow = 16
)

type batchCommand struct {
	Session string `placeholder:"NAME" default:"default" help:"The session of lines that name none."`
	scopeFlags
	Timeout duration `placeholder:"30s" help:"The timeout of lines that name none."`
	JSON    bool     `hidden:""`
}

// A batch submits each session's lines in order, and different sessions' side by side.
type batch struct {
	client *client.Client
	tasks  conc.WaitGroup

	mu                   sync.Mutex
	answered             *sync.Cond
	sessions             map[string]*batchSession
	openLines, openBytes int
	failure              error // of writing a result
}

type batchSession struct {
	lines  []*line // the first is being submitted
	open   int
	window chan struct{}
	last   chan struct{} // closed when the line that was submitted last has been answered
}

func (c *batchCommand) Run(a *app) error {
	a.json = true
	fleet, err := a.connect()
	if err != nil {
		return err
	}
	b := &batch{client: fleet, sessions: map[string]*batchSession{}}
	b.answered = sync.NewCond(&b.mu)

	input := bufio.NewReaderSize(textfile.NewReader(os.Stdin), 64<<10)
	for number := 1; err == nil; number++ {
		var text []byte
		text, err = readLine(input)
		if len(bytes.TrimSpace(text)) > 0 || len(text) > maxLineBytes {
			b.add(parseLine(text, number, c))
		}
	}
	b.tasks.Wait()
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("read the batch: %w", err)
	}
	return b.failure
}

// readLine returns a line without its ending. Of one that is too long it keeps just enough to show that.
func readLine(r *bufio.Reader) ([]byte, error) {
	var text []byte
	for {
		part, err := r.ReadSlice('\n')
		text = append(text, part[:min(len(part), max(0, maxLineBytes+3-len(text)))]...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r")), err
		}
	}
}

func (b *batch) add(l *line) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.err != nil {
		b.write(l, &client.Result{ID: l.options.ID, Session: l.options.Session, Status: wire.StatusRefused, Error: wire.AsError(l.err, wire.CodeInvalidRequest)})
		return
	}
	for b.openLines >= maxOpenLines || b.openBytes >= maxOpenBytes {
		b.answered.Wait()
	}
	b.openLines, b.openBytes = b.openLines+1, b.openBytes+l.size

	// The profile is not part of the key: a line that names none means one that another may name.
	key := l.options.User + "\x00" + l.options.Session
	s := b.sessions[key]
	if s == nil {
		s = &batchSession{window: make(chan struct{}, sessionWindow)}
		b.sessions[key] = s
	}
	if s.lines, s.open = append(s.lines, l), s.open+1; len(s.lines) == 1 {
		b.tasks.Go(func() { b.submit(key, s, l) })
	}
}

// submit sends a session's lines, from l on, until there are none.
func (b *batch) submit(key string, s *batchSession, l *line) {
	for l != nil {
		s.window <- struct{}{}
		b.start(key, s, l)

		b.mu.Lock()
		if s.lines[0], s.lines, l = nil, s.lines[1:], nil; len(s.lines) > 0 {
			l = s.lines[0]
		}
		b.mu.Unlock()
	}
}

func (b *batch) start(key string, s *batchSession, l *line) {
	task, result, err := b.client.Start(context.Background(), l.action, l.options)
	earlier, answered := s.last, make(chan struct{})
	s.last = answered
	b.tasks.Go(func() {
		defer close(answered)
		if err == nil && !l.options.Detach {
			result, _ = task.Wait(context.Background()) // the result holds the error
		}
		if earlier != nil {
			<-earlier
		}
		b.finish(key, s, l, result)
	})
	if l.writesHere { // a later line may put the file that this one gets
		<-answered
	}
}

func (b *batch) finish(key string, s *batchSession, l *line, result *client.Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.write(l, result)
	<-s.window
	if s.open--; s.open == 0 {
		delete(b.sessions, key)
	}
	b.openLines, b.openBytes = b.openLines-1, b.openBytes-l.size
	b.answered.Signal()
}

// write prints a result with the number of the line that it answers. b.mu is held.
func (b *batch) write(l *line, result *client.Result) {
	object, err := result.MarshalJSON()
	if err == nil {
		_, err = os.Stdout.Write(fmt.Appendf(object[:len(object)-1], ",\"line\":%d}\n", l.number))
	}
	if b.failure == nil {
		b.failure = err
	}
}
