// Package sandbox owns the sandbox of each session: it makes, wakes, stops and destroys it, and alone writes its record.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Owner is the state machine of one session's sandbox. It is safe for concurrent use, and Maintain must run beside it.
//
// Its mutex is never held across I/O. Whoever calls the provider first moves the state to Starting or
// Stopping, which keeps all others out, and then calls the driver without the mutex.
type Owner struct {
	driver *driver

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced at each change
	state      State
	connection *Connection // while it is Running
	interrupt  func()      // ends the call that has it Starting
	demand     demand
	// restart is the boot that must be stopped whatever uses it.
	restart string
	// renewing counts the changes of its lifetime and credentials that are under way. It is not stopped meanwhile.
	renewing int
	// clearing says that the jobs are being ended, for a change that needs the sandbox to itself.
	clearing bool
	// capturing says that a snapshot is being taken. Jobs go on, but nobody else may call the provider.
	capturing bool
}

// NewOwner takes over what the session's record says. ctx lasts for as long as the worker has the session.
func NewOwner(ctx context.Context, host *Host, session Session) *Owner {
	return &Owner{
		driver: newDriver(ctx, host, session), changed: make(chan struct{}), state: stateOf(session.Records.Record().Sandbox, nil),
		demand: demand{limiter: host.Limiter, name: session.Place.Scope.String(), uses: map[*Use]struct{}{}, idleSince: time.Now()},
	}
}

// Close lets go of the sandbox and leaves it as it is. All other calls must have returned.
func (o *Owner) Close() {
	o.connection.close()
	o.driver.close()
	o.change(o.demand.releaseSlot)
}

// State returns the sandbox's state, and whether a job could start in it at once.
func (o *Owner) State() (state State, ready bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.state, o.state == Running && !o.connection.staleSettings
}

// when waits until try reports true. It calls that with the mutex, and try changes nothing unless it reports true.
func (o *Owner) when(ctx context.Context, try func() bool) error {
	for {
		o.mu.Lock()
		done, changed := try(), o.changed
		if done {
			o.announce()
		}
		o.mu.Unlock()
		if done {
			return nil
		}
		if err := event.Await(ctx, changed, nil); err != nil {
			return err
		}
	}
}

func (o *Owner) change(apply func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	apply()
	o.announce()
}

// announce follows each change. It needs the mutex.
func (o *Owner) announce() {
	o.demand.fitSlot(o.state)
	close(o.changed)
	o.changed = make(chan struct{})
}

// begin enters Starting or Stopping, and needs the mutex. The caller must then call finish, once and without the
// mutex. That runs work, which gets the connection to close, and enters the state that follows from it.
func (o *Owner) begin(ctx context.Context, state State) (finish func(work transition) error) {
	old := o.connection
	ctx, cancel := context.WithCancelCause(ctx)
	o.state, o.connection, o.interrupt = state, nil, func() { cancel(errInterrupted) }
	return func(work transition) (err error) {
		defer cancel(nil)
		var next *Connection
		defer o.change(func() {
			o.state, o.connection = stateOf(o.driver.sandbox(), next), next
			if errors.Is(err, errAbandoned) {
				o.state, err = Abandoned, nil
			}
		})
		next, err = work(ctx, old)
		return err
	}
}

// A transition closes the old connection, if there is one, and returns the new one, if there is one.
type transition func(ctx context.Context, old *Connection) (*Connection, error)

var errInterrupted = errors.New("the sandbox is being restarted")

// Expect says that a request is on its way to the sandbox, which is not idle until done is called.
func (o *Owner) Expect() (done func()) {
	o.change(func() { o.demand.expected++ })
	return func() { o.change(func() { o.demand.expected, o.demand.idleSince = o.demand.expected-1, time.Now() }) }
}

// Yield lets other sessions have the sandbox's slot, whenever no job uses it, until done is called.
func (o *Owner) Yield() (done func()) {
	o.change(func() { o.demand.yielding++ })
	return func() { o.change(func() { o.demand.yielding-- }) }
}

// Yielding counts the calls of Yield that are not done.
func (o *Owner) Yielding() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.demand.yielding
}

// Reserve counts the sandbox of a session that has none against its tenant's quota. A *wire.Error refuses the request.
func (o *Owner) Reserve(ctx context.Context) error {
	var finish func(transition) error
	if err := o.when(ctx, func() bool {
		record := o.driver.Records.Record()
		if record.Sandbox == nil && !record.Reserved && o.state == Absent {
			finish = o.begin(ctx, Starting)
		}
		return finish != nil || record.Sandbox != nil || !o.state.changing()
	}); err != nil || finish == nil {
		return err
	}
	return finish(o.driver.reserve)
}

// Acquire waits for any stop that is due, and asks for room for the sandbox. The Use must be released.
// cancel must end the job, and not block: it is called if the sandbox is paused, expires or is destroyed.
func (o *Owner) Acquire(ctx context.Context, party capacity.Party, cancel func()) (use *Use, err error) {
	err = o.when(ctx, func() bool {
		d := &o.demand
		if o.state == Stopping || o.restart != "" || o.clearing {
			return false
		}
		if len(d.uses) == 0 && !o.state.Asleep() && (!d.keepSlot() || event.Closed(o.driver.disk.full())) {
			return false
		}
		if d.slot == nil {
			d.slot = d.limiter.Request(party, d.name)
		}
		use = d.addUse(cancel)
		return true
	})
	return use, err
}

// ForceAcquire is Acquire for a job that is running already, and so cannot wait.
func (o *Owner) ForceAcquire(cancel func()) (use *Use) {
	o.change(func() {
		o.demand.forceSlot()
		use = o.demand.addUse(cancel)
	})
	return use
}

// Watch is a Use for a job that needs no sandbox, but runs under the terms of any that the session has.
func (o *Owner) Watch(ctx context.Context, cancel func()) (*Use, error) {
	use := &Use{cancel: cancel}
	return use, o.when(ctx, func() bool {
		if o.state != Stopping {
			o.demand.uses[use] = struct{}{}
		}
		return o.state != Stopping
	})
}

// Release ends a use.
func (o *Owner) Release(use *Use) {
	o.driver.touch()
	o.change(func() { delete(o.demand.uses, use) })
}

// Open connects to the sandbox, making or waking it if need be. The caller must have a Use that has been granted.
// Concurrent callers share one start. A *wire.Error refuses the request.
func (o *Owner) Open(ctx context.Context, need Need) (*Connection, error) {
	o.mu.Lock()
	current := o.connection
	o.mu.Unlock()
	if current != nil && event.Closed(current.Sandbox.Lost()) { // a hosted provider asks its service at each call
		o.Disconnect(current)
	}
	suits := func(c *Connection) bool { return need.AsItIs || !c.staleSettings }
	return o.connect(ctx, suits, func(ctx context.Context) (*Connection, error) { return o.driver.open(ctx, need) })
}

// Attach connects to the sandbox that is running, as it is, and returns the provider's error if it cannot.
// The caller must have a Use. attaching is called before the sandbox's processes can reach its broker again.
func (o *Owner) Attach(ctx context.Context, attaching func(*egress.Scope)) (*Connection, error) {
	suits := func(*Connection) bool { return true }
	return o.connect(ctx, suits, func(ctx context.Context) (*Connection, error) { return o.driver.attach(ctx, attaching) })
}

func (o *Owner) connect(ctx context.Context, suits func(*Connection) bool, dial func(context.Context) (*Connection, error)) (*Connection, error) {
	for {
		var connection *Connection
		var finish func(transition) error
		err := o.when(ctx, func() bool {
			switch {
			case o.state.changing(), o.restart != "":
				return false
			case o.state == Running && suits(o.connection):
				connection = o.connection
			case o.capturing:
				return false
			default:
				finish = o.begin(ctx, Starting)
			}
			return true
		})
		if finish != nil {
			err = finish(func(ctx context.Context, old *Connection) (_ *Connection, err error) {
				old.close()
				connection, err = dial(ctx)
				if err != nil && context.Cause(ctx) == errInterrupted { //nolint:errorlint // a cause is not wrapped
					err = errInterrupted
				}
				return connection, err
			})
		}
		if !errors.Is(err, errInterrupted) {
			return connection, err
		}
	}
}

// Disconnect closes a connection that has failed, unless that has been done.
func (o *Owner) Disconnect(failed *Connection) {
	var current *Connection
	o.change(func() {
		if o.connection == failed {
			current, o.connection, o.state = failed, nil, stateOf(o.driver.sandbox(), nil)
		}
	})
	current.close()
}

// Restart has one start of the sandbox stopped from outside, whatever uses it. It does not block, and later jobs wait for it.
func (o *Owner) Restart(boot string) {
	o.change(func() {
		if record := o.driver.sandbox(); boot == "" || record == nil || record.Boot != boot {
			return
		}
		o.restart = boot
		if o.state == Starting {
			o.interrupt()
		}
	})
}

// AwaitRestart returns once no Restart is due or under way.
func (o *Owner) AwaitRestart(ctx context.Context) error {
	return o.when(ctx, func() bool { return o.restart == "" && o.state != Stopping })
}

// SetLifetime applies a keep, and never waits for a start. If the keep pauses the
// sandbox, it returns once that has stopped. The caller must have no Use.
func (o *Owner) SetLifetime(ctx context.Context, r *wire.ExecutionRequest) error {
	o.change(func() { o.renewing++ })
	err := o.when(ctx, func() bool { return o.state != Stopping }) // it may be too late
	if err == nil {
		err = o.driver.setLifetime(r)
	}
	o.change(func() { o.renewing-- })
	if err != nil {
		return err
	}
	return o.when(ctx, func() bool {
		return !TenureOf(o.driver.Records.Record()).Lapsed(time.Now()) || o.state.Asleep() && len(o.demand.uses) == 0
	})
}

// Destroy cancels the jobs that use the sandbox, waits for them, and removes it with its files. The write
// that records this also applies change. A *wire.Error says that it failed, and that some files may be gone.
func (o *Owner) Destroy(ctx context.Context, change func(*queue.Record)) error {
	return o.exclusively(ctx, func(ctx context.Context, old *Connection) (*Connection, error) {
		old.close()
		return nil, o.driver.destroy(ctx, change)
	})
}

// exclusively cancels the jobs that use the sandbox, waits for them, and runs work while it is Stopping. The caller must have no Use.
func (o *Owner) exclusively(ctx context.Context, work transition) error {
	o.change(func() { o.clearing = true })
	defer o.change(func() { o.clearing = false })
	var finish func(transition) error
	if err := o.when(ctx, func() bool {
		if !o.state.changing() && !o.capturing && len(o.demand.uses)+o.renewing == 0 {
			finish = o.begin(ctx, Stopping)
		}
		return finish != nil
	}); err != nil {
		return err
	}
	return finish(work)
}

// Capture makes a snapshot of the sandbox's files, and leaves its state as it is.
func (o *Owner) Capture(ctx context.Context, r *admission.Request, draft snapshot.Draft) (*snapshot.Record, error) {
	if err := o.when(ctx, func() bool {
		free := !o.state.changing() && !o.capturing && o.restart == ""
		o.capturing = o.capturing || free
		return free
	}); err != nil {
		return nil, err
	}
	defer o.change(func() { o.capturing = false })
	return o.driver.filesFor(r).capture(ctx, draft)
}

// Fork gives a session that has no sandbox one that is only a record. Its error may be ErrHasSandbox.
func (o *Owner) Fork(ctx context.Context, r *admission.Request, origin Origin) error {
	var finish func(transition) error
	if err := o.when(ctx, func() bool {
		if o.state == Absent {
			finish = o.begin(ctx, Starting)
		}
		return finish != nil || !o.state.changing()
	}); err != nil || finish == nil {
		return cmp.Or(err, error(ErrHasSandbox))
	}
	return finish(func(context.Context, *Connection) (*Connection, error) {
		return nil, o.driver.filesFor(r).fork(r, origin)
	})
}

// Restore ends the sandbox's jobs and processes, keeps a snapshot of its files, and gives it those of target. The caller must have no Use.
func (o *Owner) Restore(ctx context.Context, r *admission.Request, target string, keep snapshot.Draft) (kept *snapshot.Record, err error) {
	err = o.exclusively(ctx, func(ctx context.Context, old *Connection) (_ *Connection, err error) {
		kept, err = o.driver.filesFor(r).restore(ctx, old, target, keep)
		return nil, err
	})
	return kept, err
}

// Maintain stops the sandbox when that is due, and keeps watch over it in between. It returns nil once the sandbox has
// been asleep and unwanted for a while, and release agrees. An error means that the worker must let go of the session.
func (o *Owner) Maintain(ctx context.Context, release func() bool) error {
	return (&caretaker{Owner: o}).run(ctx, release)
}

// CheckDisk refuses a job while the session is over its limit, or has yet to give back the free space that it used up.
func (o *Owner) CheckDisk(ctx context.Context, p *profile.Profile) *wire.Error {
	return o.driver.disk.check(ctx, p, o.driver.sandbox())
}

// Authorize lets the back end decide whether the request's user may go ahead.
func (o *Owner) Authorize(ctx context.Context, r *admission.Request) *wire.Error {
	return r.Profile.Authorize(ctx, o.driver.remote.ref(r.Caller()), r.Body)
}
