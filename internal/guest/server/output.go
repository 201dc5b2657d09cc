package server

import (
	"sync"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxLag is how far a follower may fall behind: as far as the kept tail reaches.
const maxLag = wire.MaxOutputBytes / 2

var outputKinds = [...]stream.EventKind{stream.EventStdout, stream.EventStderr}

// An output holds all that there is to tell about a job. Writers wait for its
// follower, if it has one; otherwise the middle of a long stream is dropped.
type output struct {
	mu         sync.Mutex
	changed    sync.Cond
	kept       [len(outputKinds)]*process.Capture
	wantsInput bool
	exit       *stream.Exit
	follower   *follower
}

func newOutput() *output {
	o := &output{}
	o.changed.L = &o.mu
	for i := range o.kept {
		o.kept[i] = process.NewCapture(wire.MaxOutputBytes)
	}
	return o
}

func (o *output) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.changed.Broadcast()
}

// write takes at most stream.MaxPayloadBytes.
func (o *output) write(kind stream.EventKind, p []byte) {
	i := kind - stream.EventStdout
	o.update(func() {
		for o.follower != nil && o.kept[i].Size()+int64(len(p))-o.follower.sent[i] > maxLag {
			o.changed.Wait()
		}
		_, _ = o.kept[i].WriteAt(p, o.kept[i].Size())
	})
}

func (o *output) askForInput() { o.update(func() { o.wantsInput = true }) }

// finish comes after the last write.
func (o *output) finish(exit stream.Exit) { o.update(func() { o.exit = &exit }) }

// follow returns a follower that starts at the beginning, and dismisses the previous one.
func (o *output) follow() *follower {
	f := &follower{output: o}
	o.update(func() { o.follower = f })
	return f
}

// A follower is one worker's place in an output.
type follower struct {
	output *output
	sent   [len(outputKinds)]int64
	turn   int // the streams alternate, so that a flood on one does not starve the other
	asked  bool
}

// next waits for an event, and puts its n bytes of payload in buf. It returns
// false once f has left or been dismissed.
func (f *follower) next(buf []byte) (event stream.Event, n int, ok bool) {
	o := f.output
	o.mu.Lock()
	defer o.mu.Unlock()
	for ; o.follower == f; o.changed.Wait() {
		if o.wantsInput && !f.asked && o.exit == nil {
			f.asked = true
			return stream.Event{Kind: stream.EventWantInput}, 0, true
		}
		for range outputKinds {
			i := f.turn
			f.turn = (i + 1) % len(outputKinds)
			if n, at := o.kept[i].Next(buf, f.sent[i]); n > 0 {
				f.sent[i] = at + int64(n)
				o.changed.Broadcast()
				return stream.Event{Kind: outputKinds[i], Offset: at}, n, true
			}
		}
		if o.exit != nil {
			return stream.Event{Kind: stream.EventExit, Exit: o.exit}, 0, true
		}
	}
	return stream.Event{}, 0, false
}

func (f *follower) leave() {
	f.output.update(func() {
		if f.output.follower == f {
			f.output.follower = nil
		}
	})
}
