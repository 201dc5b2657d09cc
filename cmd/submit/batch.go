package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sourcegraph/conc"
	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// Reading pauses while this many bytes of lines are unanswered. A short line counts as minLineBytes.
	maxOpenBytes = 256 << 20
	minLineBytes = 4 << 10
	// So many requests, of one session and of all, are accepted ahead of their results.
	sessionWindow = 16
	batchWindow   = 1024
)

type batchCommand struct {
	Session string `placeholder:"NAME" default:"default" help:"The session of lines that name none."`
	scopeFlags
	Timeout api.Duration `placeholder:"30s" help:"The timeout of lines that name none."`
	JSON    bool         `hidden:""`
}

// A batch submits each session's lines in order, and different sessions' side by side.
type batch struct {
	caller api.Caller
	tasks  conc.WaitGroup
	window chan struct{}
	// openBytes is held by the lines that are unanswered.
	openBytes *semaphore.Weighted
	// interrupted says that no line is submitted any more.
	interrupted atomic.Bool
	// calls is the context of the lines that are not one request. An interruption ends it.
	calls    context.Context
	endCalls context.CancelFunc
	images   batchImages
	order    batchOrder

	mu       sync.Mutex
	sessions map[string]*batchSession
	failure  error // of encoding a result
	outcomes batchOutcomes
}

// A line is one request of a batch, or the refusal of what is none.
type line struct {
	number  int
	size    int64
	op      wire.Op
	action  client.Action
	options client.Options
	// call, if set, is made in place of the action.
	call api.Call
	// into has the sessions that a fork makes.
	into       []string
	place      place
	writesHere bool
	// outOfTurn says that a worker would not keep it behind the session's earlier lines, so the batch must.
	outOfTurn bool
	refusal   *client.Result
	// answered is told its result.
	answered func(*client.Result)
}

type batchSession struct {
	lines  []*line // the first is being submitted
	open   int
	window chan struct{}
	last   chan struct{} // closed when the line that was submitted last has been answered

	submitting sync.Mutex
	accepted   []*client.Task // the latest, which include all that are unanswered
}

// batchOutcomes counts the lines that were answered, by their status. One that was detached counts as completed.
type batchOutcomes map[wire.Status]int

// report returns the batch's exit status, and explains one that is not zero.
func (o batchOutcomes) report() int {
	failed := o[wire.StatusRefused] + o[wire.StatusFailed] + o[wire.StatusInterrupted]
	timedOut, cancelled, pending := o[wire.StatusTimedOut], o[wire.StatusCancelled], o[wire.StatusPending]
	unfinished := failed + timedOut + cancelled + pending
	if unfinished == 0 {
		return 0
	}
	say(fmt.Sprintf("%d of %d lines did not complete: %d refused, failed or interrupted, %d timed out, %d cancelled, %d still pending",
		unfinished, unfinished+o[wire.StatusCompleted], failed, timedOut, cancelled, pending))
	switch {
	case failed > 0:
		return exitRefused
	case pending > 0:
		return exitPending
	case timedOut > 0:
		return exitTimedOut
	}
	return exitCancelled
}

func (c *batchCommand) Run(a *app) error {
	a.json = true
	fleet, err := a.connect()
	if err != nil {
		return err
	}
	b := &batch{
		caller: api.Caller{Client: fleet, User: c.User, Groups: c.Group}, sessions: map[string]*batchSession{}, outcomes: batchOutcomes{},
		window: make(chan struct{}, batchWindow), openBytes: semaphore.NewWeighted(maxOpenBytes),
		images: batchImages{sessions: map[[3]string]*namedImage{}},
	}
	b.calls, b.endCalls = context.WithCancel(traced(context.Background()))
	defer b.endCalls()
	signals := catchStopSignals()
	defer signal.Stop(signals)
	done := make(chan error, 1)
	go func() { done <- b.serve(c) }() // cannot be waited for: it may be blocked on a terminal

	select {
	case err = <-done:
		if !streams.isBroken() {
			a.status = b.outcomes.report()
		}
		return cmp.Or(err, b.failure)
	case <-signals:
	case <-streams.readable.Done():
	}
	signal.Reset(syscall.SIGINT, syscall.SIGTERM) // a further one ends us at once, but not the second hang-up that a closing terminal sends
	b.interrupt()
	a.status = exitCancelled
	return nil
}

// serve returns once every line of stdin has been answered.
func (b *batch) serve(defaults *batchCommand) (err error) {
	input := bufio.NewReaderSize(decodeText(os.Stdin), 64<<10)
	for number := 1; err == nil; number++ {
		var text []byte
		text, err = display.ReadLine(input, api.MaxRequestBytes)
		if len(bytes.TrimSpace(text)) > 0 || len(text) > api.MaxRequestBytes {
			b.add(b.parse(text, number, defaults))
		}
	}
	b.tasks.Wait()
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("read the batch: %w", err)
	}
	return nil
}

// interrupt cancels every line that is unanswered, and returns once none is.
func (b *batch) interrupt() {
	var cancels conc.WaitGroup
	b.interrupted.Store(true)
	b.endCalls()
	b.mu.Lock()
	for _, s := range b.sessions {
		cancels.Go(s.cancel)
	}
	b.mu.Unlock()
	cancels.Wait()
	b.tasks.Wait()
}

// cancel goes from the last task to the first, so that none gets the turn of one that was cancelled.
func (s *batchSession) cancel() {
	s.submitting.Lock()
	defer s.submitting.Unlock()
	for _, task := range slices.Backward(s.accepted) {
		_ = task.Cancel(context.Background()) // the job's own result tells how it went
	}
}

func (b *batch) parse(text []byte, number int, defaults *batchCommand) *line {
	r := &api.Request{Profile: defaults.Profile, Session: defaults.Session, Timeout: defaults.Timeout}
	l := &line{number: number, size: int64(max(len(text), minLineBytes))}
	err := r.Decode(text)
	if err == nil {
		l.action, l.options, err = b.caller.Prepare(r)
	}
	if err != nil {
		l.refusal = api.Refusal(r, err)
	}
	if r.Image != "" || r.From != "" || r.Mounts != nil || r.Op == wire.OpRestore { // fetching its layers may take minutes
		l.options.Progress = func(message string) { say(fmt.Sprintf("line %d: %s", number, message)) }
	}
	l.op, l.call, l.into = r.Op, b.caller.Call(r), r.Into
	l.writesHere = (r.Op == wire.OpGet || r.Op == wire.OpExport) && r.Local != ""
	l.outOfTurn = r.Op == wire.OpCredential || l.call != nil
	l.place = placeOf(r, l.options)
	return l
}

func (b *batch) add(l *line) {
	_ = b.openBytes.Acquire(context.Background(), l.size) // only a context can fail it
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.interrupted.Load() {
		return
	}
	if l.refusal != nil {
		b.write(l, l.refusal)
		return
	}

	b.order.enter(&l.place)

	// The profile is not part of the key: a line that names none means one that another may name.
	key := l.options.User + "\x00" + l.options.Session
	s := b.sessions[key]
	if s == nil {
		s = &batchSession{window: make(chan struct{}, sessionWindow)}
		b.sessions[key] = s
	}
	s.lines, s.open = append(s.lines, l), s.open+1
	if len(s.lines) == 1 {
		b.tasks.Go(func() { b.submit(key, s, l) })
	}
}

// submit sends a session's lines, from l on, until there are none.
func (b *batch) submit(key string, s *batchSession, l *line) {
	for l != nil {
		l.place.await()
		if (l.outOfTurn || l.writesHere) && s.last != nil { // a get stages its files where an earlier put may still be reading
			<-s.last
		}
		l.answered, l.refusal = b.images.admit(l)
		s.window <- struct{}{}
		b.window <- struct{}{}
		b.start(key, s, l)

		b.mu.Lock()
		s.lines[0], s.lines, l = nil, s.lines[1:], nil
		if len(s.lines) > 0 {
			l = s.lines[0]
		}
		b.mu.Unlock()
	}
}

func (b *batch) start(key string, s *batchSession, l *line) {
	task, result := b.send(s, l)
	earlier, answered := s.last, make(chan struct{})
	s.last = answered
	b.tasks.Go(func() {
		defer close(answered)
		if task != nil {
			result, _ = task.Wait(context.Background()) // the result holds the error
		}
		l.answered(result)
		b.images.forked(l, result)
		b.order.leave(&l.place)
		if earlier != nil {
			<-earlier
		}
		b.finish(key, s, l, result)
	})
	if l.writesHere { // a later line may put the file that this one gets
		<-answered
	}
}

// send returns a line's task if there is one to wait for, and else its answer.
func (b *batch) send(s *batchSession, l *line) (*client.Task, *client.Result) {
	s.submitting.Lock()
	defer s.submitting.Unlock()
	if b.interrupted.Load() {
		return nil, &client.Result{ID: l.options.ID, Session: l.options.Session, Status: wire.StatusCancelled}
	}
	if l.refusal != nil {
		return nil, l.refusal
	}
	l.options.Ahead = len(b.window) - 1 // a line must not expire because the batch's other sessions fill the fleet
	if l.call != nil {
		return nil, l.call(b.calls, l.options)
	}
	task, result, err := b.caller.Start(traced(context.Background()), l.action, l.options)
	if err != nil || l.options.Detach || l.options.Background {
		return nil, result
	}
	s.accepted = append(s.accepted[max(0, len(s.accepted)+1-sessionWindow):], task)
	return task, nil
}

func (b *batch) finish(key string, s *batchSession, l *line, result *client.Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.write(l, result)
	<-s.window
	<-b.window
	s.open--
	if s.open == 0 {
		delete(b.sessions, key)
	}
}

// write prints a result with the number of the line that it answers. b.mu is held.
func (b *batch) write(l *line, result *client.Result) {
	defer b.openBytes.Release(l.size)
	object, err := api.ResultWith(result, "line", l.number)
	if err != nil {
		b.failure = cmp.Or(b.failure, err)
		return
	}
	_, _ = display.JSON(streams.stdout).Write(object) // streams keeps the error
	if result.Status == wire.StatusPending && result.Error == nil {
		b.outcomes[wire.StatusCompleted]++
	} else {
		b.outcomes[result.Status]++
	}
}
