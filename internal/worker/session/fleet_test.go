package session_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A fleet is what NATS keeps of one session: its log, its record and its slots.
type fleet struct {
	mu       sync.Mutex
	log      []queue.Entry
	appended chan struct{} // closed and replaced at each new entry
	record   []byte
	owner    uint64 // the generation
	slots    map[queue.Slot]queue.State
	results  map[queue.Slot]int // how many were ever written
}

func newFleet() *fleet {
	return &fleet{appended: make(chan struct{}), record: wire.Marshal(queue.Record{}), slots: map[queue.Slot]queue.State{}, results: map[queue.Slot]int{}}
}

func (f *fleet) publish(message []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.log = append(f.log, queue.Entry{Place: place, Seq: uint64(len(f.log) + 1), Message: message, Accepted: time.Now()})
	close(f.appended)
	f.appended = make(chan struct{})
}

func (f *fleet) owns(generation uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.owner == generation
}

// take gives the session to a new process, which reads the whole log again.
func (f *fleet) take(without safeguard) *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.owner++
	return &process{
		fleet: f, generation: f.owner, without: without, record: decode(f.record), unsettled: map[uint64]bool{},
		writing: make(chan struct{}, 1), struck: event.NewLatch(), resumed: event.NewLatch(),
	}
}

func decode(stored []byte) (record queue.Record) {
	if err := wire.Unmarshal(stored, &record); err != nil {
		panic(err)
	}
	return record
}

// A safeguard is one that a trial can take away, to show that its loss is noticed.
type safeguard string

const (
	theClaim      safeguard = "the claim"
	theLeaseCheck safeguard = "the lease check"
)

var errCrashed = errors.New("the process has crashed")

// A process is one worker's hold on the session, and the queue as that worker sees it.
// There is a step before and after each call that leaves it, and a fault can strike at any one.
type process struct {
	fleet      *fleet
	generation uint64
	without    safeguard
	end        context.CancelCauseFunc
	writing    chan struct{}
	// From struck on, a process that has crashed does nothing more. One that has not stands still until resumed.
	struck, resumed *event.Latch
	// misinformed says that it misses the answer to a result's write, and then asks a server that lags.
	misinformed bool

	mu        sync.Mutex
	crashes   bool
	countdown int // steps until the fault, if above zero
	record    queue.Record
	read      int
	unsettled map[uint64]bool
	audited   []byte
}

func (p *process) audit(_ queue.Place, line []byte, _ func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.audited = append(p.audited, line...)
}

func (p *process) arm(steps int, crashes bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.countdown, p.crashes = steps, crashes
}

func (p *process) step() error {
	p.mu.Lock()
	if p.countdown--; p.countdown == 0 {
		p.struck.Set()
	}
	struck, crashes := p.struck.IsSet(), p.crashes
	p.mu.Unlock()
	if struck && crashes {
		p.end(errCrashed)
		return errCrashed
	}
	if struck {
		<-p.resumed.Done()
	}
	return nil
}

// call acts on the fleet between two steps.
func (p *process) call(act func(*fleet) error) error {
	if err := p.step(); err != nil {
		return err
	}
	p.fleet.mu.Lock()
	err := act(p.fleet)
	p.fleet.mu.Unlock()
	return errors.Join(err, p.step())
}

// awaitLease has no step after it: a lease that has just been checked has seconds left.
func (p *process) awaitLease(context.Context) error {
	if err := p.step(); err != nil || p.without == theLeaseCheck || p.fleet.owns(p.generation) {
		return err
	}
	p.end(queue.ErrDeclaredDead)
	return queue.ErrDeclaredDead
}

func (p *process) State(_ context.Context, _ queue.Place, slot queue.Slot) (state queue.State, err error) {
	err = p.call(func(f *fleet) error {
		state = f.slots[slot]
		return nil
	})
	return state, err
}

func (p *process) Swap(_ context.Context, _ queue.Place, slot queue.Slot, prior, next queue.State) (state queue.State, won bool, err error) {
	if p.without == theClaim {
		if prior = (queue.State{}); next.Claim != nil {
			return next, true, nil
		}
	}
	err = p.call(func(f *fleet) error {
		state = f.slots[slot]
		if won = state.Claim == prior.Claim && bytes.Equal(state.Result, prior.Result); !won {
			return nil
		}
		if next.Claim != nil {
			next.Claim = new(*next.Claim)
		} else {
			f.results[slot]++
		}
		f.slots[slot], state = next, next
		if p.misinformed && next.Claim == nil {
			state, won = queue.State{}, false
		}
		return nil
	})
	return state, won && err == nil, err
}

func (p *process) Record() queue.Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.record
}

func (p *process) Update(_ context.Context, change func(*queue.Record)) error {
	p.writing <- struct{}{}
	defer func() { <-p.writing }()
	next := decode(wire.Marshal(p.Record()))
	change(&next)
	err := p.call(func(f *fleet) error {
		if f.owner != p.generation {
			return queue.ErrNotOwner
		}
		f.record = wire.Marshal(next)
		return nil
	})
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.record = next
	}
	return err
}

func (p *process) Backlog(_ context.Context, visit func(*queue.Entry) error) error {
	_, err := p.readLog(visit, p.generation > 1)
	return err
}

func (p *process) Follow(ctx context.Context, visit func(*queue.Entry) error) error {
	for {
		appended, err := p.readLog(visit, false)
		if err != nil {
			return err
		}
		if err := event.Await(ctx, appended, nil); err != nil {
			return err
		}
	}
}

func (p *process) readLog(visit func(*queue.Entry) error, inherited bool) (appended <-chan struct{}, err error) {
	p.fleet.mu.Lock()
	entries, appended := p.fleet.log[p.read:], p.fleet.appended
	p.fleet.mu.Unlock()
	for _, entry := range entries {
		p.mu.Lock()
		p.read, p.unsettled[entry.Seq], entry.Inherited = p.read+1, true, inherited
		p.mu.Unlock()
		if err := visit(&entry); err != nil {
			return nil, err
		}
	}
	return appended, nil
}

func (p *process) Settle(seq uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.unsettled, seq)
}

func (p *process) Settled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.unsettled) == 0
}

func (p *process) Release(ctx context.Context) error { return p.Update(ctx, func(*queue.Record) {}) }

func (p *process) AgentKey(context.Context, queue.Place, wire.PublicKey) (*wire.KeyRecord, error) {
	return agent, p.step()
}

// The rest is what these trials leave to the tests with a real queue: large messages, live output, purges and quotas.

var errNotSimulated = errors.New("this is not simulated")

func (*process) PutPart(context.Context, queue.Place, []byte) (wire.Digest, error) {
	return wire.Digest{}, errNotSimulated
}
func (*process) Reread(context.Context, uint64) (*queue.Entry, error)          { return nil, errNotSimulated }
func (*process) Pipe([32]byte) (*queue.Pipe, error)                            { return nil, errNotSimulated }
func (*process) HasStored(context.Context, queue.Purge) (bool, error)          { return false, errNotSimulated }
func (*process) Purge(context.Context, queue.Purge) error                      { return errNotSimulated }
func (*process) CountBackground(_ context.Context, _, wanted int) (int, error) { return wanted, nil }

func (*process) Purged(context.Context, wire.Instant, queue.Slot) (bool, error) { return false, nil }

func (*process) Negotiate(context.Context, int, int) (int, bool, error) {
	return 0, false, errNotSimulated
}
func (*process) Quotas() queue.Quotas                     { return queue.Quotas{} }
func (*process) WaitingElsewhere() int                    { return 0 }
func (*process) CheckStorage(context.Context) *wire.Error { return nil }
func (*process) ReserveSandbox(context.Context) error     { return nil }
func (*process) OnRevoke(wire.PublicKey, func()) func()   { return func() {} }
func (*process) OnOpen(func([]byte) bool) error           { return nil }
func (*process) Announce(queue.Slot, []byte)              {}
func (*process) AskNetwork(uint64, *wire.Digest)          {}
func (*process) AskedNetwork(uint64) *wire.Digest         { return nil }
func (*process) Hold(uint64) func()                       { return func() {} }
func (*process) CanMove(string, int) bool                 { return false }
