package server

import (
	"slices"
	"sync"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxLag is how far a follower may fall behind: as far as the kept tail reaches.
const maxLag = wire.MaxOutputBytes / 2

var outputKinds = [...]stream.EventKind{stream.EventStdout, stream.EventStderr, stream.EventDisplays}

// displays is the place of those among the kinds. They are kept whole.
const displays = 2

// An output holds all that there is to tell about a job. Writers wait for its
// follower, if it has one. The middle of a long stream is only in the log.
type output struct {
	mu         sync.Mutex
	changed    sync.Cond
	kept       [len(outputKinds)]*process.Capture
	log        *jobLog // nil if it may not keep one
	pid        int
	wantsInput bool
	exit       *stream.Exit
	follower   *follower
}

func newOutput() *output {
	o := &output{}
	o.changed.L = &o.mu
	for i, limit := range [...]int{wire.MaxOutputBytes, wire.MaxOutputBytes, 2 * stream.MaxDisplayBytes} {
		o.kept[i] = process.NewCapture(limit)
	}
	return o
}

func (o *output) update(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	o.changed.Broadcast()
}

// writer returns a function that takes at most stream.MaxPayloadBytes at a time.
func (o *output) writer(kind stream.EventKind) func([]byte) {
	i := slices.Index(outputKinds[:], kind)
	return func(p []byte) { o.write(i, p, 0) }
}

// write appends to one of the kinds, after a gap of lost bytes.
func (o *output) write(i int, p []byte, lost int64) {
	o.update(func() {
		kept := o.kept[i]
		if i == displays {
			p = p[:min(int64(len(p)), stream.MaxDisplayBytes-kept.Size())]
		}
		for i != displays && o.follower != nil && kept.Size()+int64(len(p))-o.follower.sent[i] > maxLag {
			o.changed.Wait()
		}
		if i != displays && o.log != nil {
			o.appendToLog(i, p)
		}
		_, _ = kept.WriteAt(p, kept.Size()+lost)
	})
}

// keepLog logs the output until the function that it returns is called.
func (o *output) keepLog(log *jobLog) (end func()) {
	if log.background {
		log.start()
	}
	o.update(func() { o.log = log })
	return func() { o.update(log.end) }
}

// appendToLog starts the log only when a stream outgrows memory, so that small output touches no disk. It needs o.mu.
func (o *output) appendToLog(i int, p []byte) {
	if !o.log.started && o.kept[i].Size()+int64(len(p)) > wire.MaxOutputBytes {
		o.log.start()
		for k := range logEndings {
			if whole := o.kept[k].Output(); whole != nil {
				o.log.append(k, whole.Head)
			}
		}
	}
	o.log.append(i, p)
}

// read fills p with the first bytes at or after an offset that memory or the log has. It needs o.mu.
func (o *output) read(i int, p []byte, offset int64) (n int, at int64) {
	n, at = o.kept[i].Next(p, offset)
	if at <= offset || i == displays || o.log == nil {
		return n, at
	}
	if n, from := o.log.folder.read(o.log.name, i, o.log.sizes[i], p, offset); n > 0 {
		return n, from
	}
	return n, at
}

func (o *output) source(i int) source {
	o.mu.Lock()
	defer o.mu.Unlock()
	return source{o.kept[i].Size(), func(p []byte, offset int64) (int, int64) {
		o.mu.Lock()
		defer o.mu.Unlock()
		return o.read(i, p, offset)
	}}
}

// finish comes after the last write.
func (o *output) finish(exit stream.Exit) { o.update(func() { o.exit = &exit }) }

// follow returns a follower that starts at the beginning, and dismisses the previous one.
func (o *output) follow(asked *stream.Job) *follower {
	f := &follower{output: o, wantsStart: asked.Aside, wantsDisplays: asked.Program.Cell != nil}
	o.update(func() { o.follower = f })
	return f
}

// A follower is one worker's place in an output.
type follower struct {
	output *output
	sent   [len(outputKinds)]int64
	turn   int // the streams alternate, so that a flood on one does not starve the other
	asked  bool

	wantsStart, wantsDisplays bool
}

// next waits for an event, and puts its n bytes of payload in buf. It returns
// false once f has left or been dismissed.
func (f *follower) next(buf []byte) (event stream.Event, n int, ok bool) {
	o := f.output
	o.mu.Lock()
	defer o.mu.Unlock()
	for ; o.follower == f; o.changed.Wait() {
		if o.pid != 0 && f.wantsStart {
			f.wantsStart = false
			return stream.Event{Kind: stream.EventStarted, Pid: o.pid}, 0, true
		}
		if o.wantsInput && !f.asked && o.exit == nil {
			f.asked = true
			return stream.Event{Kind: stream.EventWantInput}, 0, true
		}
		for range outputKinds {
			i := f.turn
			f.turn = (i + 1) % len(outputKinds)
			// Displays come at the end, so that the worker need not hold them while the cell runs.
			if i == displays && (!f.wantsDisplays || o.exit == nil) {
				continue
			}
			if n, at := o.read(i, buf, f.sent[i]); n > 0 {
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
