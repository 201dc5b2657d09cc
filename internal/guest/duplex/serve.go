package duplex

import (
	"io"
	"sync"
	"time"
)

// Timing says when the guest asks whether its worker is still there.
type Timing struct {
	// AfterWrite and WhenIdle are the silences that lead to a probe, and Answer
	// the further one that ends the connection.
	AfterWrite, WhenIdle, Answer time.Duration
}

// DefaultTiming frees a job from a dead worker within seconds, and leaves an idle sandbox nearly still.
var DefaultTiming = Timing{AfterWrite: time.Second, WhenIdle: 10 * time.Minute, Answer: 5 * time.Second}

// Serve passes each new connection to accept, in a goroutine of its own, until in ends.
func Serve(in io.Reader, out io.Writer, timing Timing, accept func(io.ReadWriteCloser)) error {
	packets, sender := newReader(in, []byte(magic)), &writer{w: out}
	var current *accepted
	for {
		p, err := packets.next()
		if current != nil && (err != nil || p.kind == kindOpen) {
			_ = current.Close()
		}
		switch {
		case err != nil:
			return err
		case p.kind == kindOpen:
			current = newAccepted(p.id, sender, timing)
			go accept(current)
		case current != nil && p.id == current.id:
			current.receive(p)
		}
	}
}

// An accepted is the guest's end of a connection.
type accepted struct {
	*io.PipeReader
	feed   *io.PipeWriter
	id     id
	out    *writer
	timing Timing

	mu                    sync.Mutex
	timer                 *time.Timer
	due                   time.Time
	wrote, probed, closed bool // wrote and probed are since the worker was last heard
}

func newAccepted(id id, out *writer, timing Timing) *accepted {
	a := &accepted{id: id, out: out, timing: timing}
	a.PipeReader, a.feed = io.Pipe()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer = time.AfterFunc(timing.WhenIdle, a.silence)
	return a
}

func (a *accepted) receive(p packet) {
	a.mu.Lock()
	if a.wrote, a.probed = false, false; !a.closed {
		a.wait(a.timing.WhenIdle)
	}
	a.mu.Unlock()
	switch p.kind {
	case kindData:
		_, _ = a.feed.Write(p.payload) // fails only once closed
	case kindClose:
		_ = a.Close()
	}
}

// wait sets when silence is next due. The caller holds mu.
func (a *accepted) wait(d time.Duration) {
	a.due = time.Now().Add(d)
	a.timer.Reset(d)
}

func (a *accepted) silence() {
	a.mu.Lock()
	if time.Now().Before(a.due) { // the timer had fired already when it was set again
		a.mu.Unlock()
		return
	}
	overdue := a.probed || a.closed
	if a.probed = true; !overdue {
		a.wait(a.timing.Answer)
	}
	a.mu.Unlock()
	if overdue {
		_ = a.Close()
	} else {
		_ = a.out.send(packet{id: a.id, kind: kindProbe}) // the timer covers a failure
	}
}

func (a *accepted) Write(p []byte) (int, error) {
	a.mu.Lock()
	closed := a.closed
	if !closed && !a.wrote && !a.probed {
		a.wrote = true
		a.wait(a.timing.AfterWrite)
	}
	a.mu.Unlock()
	if closed {
		return 0, io.ErrClosedPipe
	}
	return a.out.sendData(a.id, p)
}

// Close never blocks, so that a stuck connection cannot keep out the next.
func (a *accepted) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.closed = true
		a.timer.Stop()
		go func() { _ = a.out.send(packet{id: a.id, kind: kindClose}) }()
	}
	return a.PipeReader.Close()
}
