package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/pool"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// saveUseEvery bounds how stale the record's LastUsed can be.
	saveUseEvery = time.Minute
	// egressTimeout is how long the collection of a job waits for a way out. It is within the backstop.
	egressTimeout = 7 * time.Second
)

// errAbandoned says that a sandbox could not be stopped, and that this has been logged.
var errAbandoned = errors.New("the sandbox could not be stopped")

// A driver does the I/O of an Owner's transitions: it calls the provider, and writes the outcome to the record.
type driver struct {
	Session
	host *Host
	// ctx bounds the writes, which must not be lost because the request that caused them has gone.
	ctx      context.Context
	remote   *remote
	disk     *disk
	lastUsed atomic.Int64 // a wire.Instant

	// Only transitions use these.
	egress *providers.Egress
	broker *egress.Scope
}

func newDriver(ctx context.Context, host *Host, session Session) *driver {
	d := &driver{
		Session: session, host: host, ctx: ctx, remote: &remote{session: session, host: host},
		disk: &disk{name: session.Place.Scope.String(), space: host.Space, log: session.Log},
	}
	d.disk.over.Store(d.sandbox() != nil && d.sandbox().OverDisk)
	return d
}

func (d *driver) close() {
	d.disk.unwatch()
	if d.broker != nil {
		d.broker.Close()
	}
}

func (d *driver) sandbox() *queue.SandboxRecord { return d.Records.Record().Sandbox }

// filesFor takes nil for work that no request has asked for, which the worker does as itself.
func (d *driver) filesFor(r *admission.Request) files {
	if r == nil {
		return files{driver: d}
	}
	return files{d, r.Profile.Identity(r.Body)}
}

// save changes what the record says of the sandbox, if it has one, and adds notices for the next job.
func (d *driver) save(change func(*queue.SandboxRecord), notices ...wire.Notice) error {
	return d.saveRecord(func(r *queue.Record) {
		if r.Sandbox != nil {
			change(r.Sandbox)
		}
		r.Notices = withNotices(r.Notices, notices)
	})
}

// saveRecord brings the record up to date, and changes it.
func (d *driver) saveRecord(change func(*queue.Record)) error {
	return d.Records.Update(d.ctx, func(r *queue.Record) {
		if r.Sandbox != nil {
			r.Sandbox.LastUsed, r.Sandbox.OverDisk = max(r.Sandbox.LastUsed, wire.Instant(d.lastUsed.Load())), d.disk.over.Load()
		}
		dropEndedValues(r, time.Now())
		change(r)
	})
}

func (d *driver) touch() { d.lastUsed.Store(int64(wire.InstantOf(time.Now()))) }

func (d *driver) lastUseIsStale() bool {
	sandbox := d.sandbox()
	return sandbox != nil && wire.Instant(d.lastUsed.Load()).Time().Sub(sandbox.LastUsed.Time()) > saveUseEvery
}

func (d *driver) outlived(sandbox *queue.SandboxRecord) bool {
	latest := *sandbox
	latest.LastUsed = max(latest.LastUsed, wire.Instant(d.lastUsed.Load()))
	return d.host.Profiles.Outlived(&latest)
}

func (d *driver) idleTimeout(sandbox *queue.SandboxRecord) time.Duration {
	p := d.host.Profiles.Get(sandbox.Profile)
	if p == nil || sandbox.Mode == wire.PerCall {
		return 0
	}
	return min(p.Config.IdleTimeout, cmp.Or(p.Config.DestroyAfter, p.Config.IdleTimeout))
}

func (d *driver) setLifetime(r *wire.ExecutionRequest) error {
	if d.sandbox() == nil {
		return ErrNoSandbox
	}
	d.touch()
	return d.save(func(sandbox *queue.SandboxRecord) { applyKeep(sandbox, r, time.Now()) })
}

func (d *driver) reserve(ctx context.Context, _ *Connection) (*Connection, error) {
	err := d.Records.ReserveSandbox(d.ctx)
	if wire.CodeOf(err) == "" {
		return nil, err
	}
	_, failure := d.unreserve(ctx, nil)
	return nil, cmp.Or(failure, err)
}

func (d *driver) unreserve(context.Context, *Connection) (*Connection, error) {
	return nil, d.Records.Update(d.ctx, func(r *queue.Record) { r.Reserved = false })
}

// open makes or wakes the sandbox, or replaces compute that was started under other settings.
func (d *driver) open(ctx context.Context, need Need) (*Connection, error) {
	r, p, before := need.Request, need.Request.Profile, d.sandbox()
	if need.AsItIs && before == nil {
		return nil, ErrNoSandbox
	}
	if need.AsItIs && before.Boot != "" {
		connection, err := d.attach(ctx, nil)
		if err == nil || Fatal(ctx, err) != nil {
			return connection, Fatal(ctx, err)
		}
	}
	if before != nil && !p.Holds(before) {
		return nil, wire.Errorf(wire.CodeInvalidRequest, "the session has a %s sandbox, which is no longer the kind that its profile makes; "+
			"use another session, or destroy this one", before.Provider())
	}
	ref, origin, err := d.describe(ctx, need)
	if err != nil {
		return nil, err
	}
	progress, done := need.Opening()
	defer done()
	ref.Progress = progress
	noWayOut := d.connectBroker(ctx, p, progress)
	if noWayOut != nil && (r.Body.Op.RunsCode() || ctx.Err() != nil) { // files need none, and the next job opens the sandbox again
		return nil, d.refusal(ctx, noWayOut)
	}
	authority := d.chooseAuthority(p, before)
	ref.Egress = d.egress
	var spare *pool.Spare
	if before == nil && need.Source.IsZero() { // a spare is as the profile makes it
		spare = d.host.Pool.Take(p, ref.Scope)
	}
	if spare != nil {
		defer spare.Release()
		ref.Scope = spare.Alias
	}
	first := FirstOpen{Place: d.Place, Alias: ref.Scope}
	if origin.base.Pending && (before == nil || before.Unplaced()) && !p.Public.Capabilities.Movable {
		if err := d.host.FirstOpens.add(first); err != nil {
			return nil, d.refusal(ctx, err)
		}
	}
	sandbox, err := d.remote.openOrRestart(ctx, p.Provider, ref)
	if err != nil {
		spare.Destroy(ctx)
		return nil, d.refusal(ctx, err)
	}
	info := sandbox.Info()
	if ref.Image != "" && (info.Image == "" || origin.image.Pinned != "" && info.Image != ref.Image) {
		_ = sandbox.Close() // the refusal says more
		return nil, wire.Errorf(wire.CodeInternal, "the provider did not open the sandbox in the session's image %s; nothing ran", ref.Image)
	}
	origin.image = imageOpened(before, origin.image, need, info, info.Created || spare != nil || origin.base.Pending)
	err = d.Records.Update(d.ctx, func(record *queue.Record) {
		recordStart(record, r, info, origin, d.host.Node, authority)
		if ref.Scope != d.Place.Scope {
			record.Sandbox.Alias = new(ref.Scope)
		}
		record.Sandbox.OverDisk = d.disk.over.Load()
	})
	if err == nil && spare != nil {
		err = spare.MarkUsed()
	}
	if err == nil && ref.Base != nil {
		err = d.host.FirstOpens.Remove(first)
	}
	if err != nil {
		_ = sandbox.Close() // the first error says more
		return nil, err
	}
	return d.connected(sandbox, noWayOut != nil), nil
}

// describe says which sandbox a request needs, and what that is made from or is to be.
func (d *driver) describe(ctx context.Context, need Need) (ref providers.Ref, origin Origin, err error) {
	r, before := need.Request, d.sandbox()
	ref, origin = d.remote.ref(r.Caller()), originOf(before)
	ref.As = r.Profile.Identity(r.Body)
	if before == nil {
		if origin, err = Resolve(ctx, d.host.Snapshots, r, need.Source); err != nil {
			return ref, origin, err
		}
		ref.Scope = nameFor(d.Place.Scope, r.Body.Terms, origin.base.Snapshot)
	}
	if ref.Image, err = imageToOpen(before, origin.image, need); err == nil {
		ref.Base, err = origin.load(ctx, d.host, d.Place, r.Profile)
	}
	return ref, origin, err
}

// refusal turns the error of an open into the request's answer, unless it is fatal.
func (d *driver) refusal(ctx context.Context, err error) error {
	if fatal := Fatal(ctx, err); fatal != nil {
		return fatal
	}
	d.Log.Warn().Err(err).Msg("could not open a sandbox")
	return wire.AsError(err, wire.CodeProviderUnavailable)
}

// attach connects to the sandbox that is running, as it is.
func (d *driver) attach(ctx context.Context, attaching func(*egress.Scope)) (*Connection, error) {
	record := d.sandbox()
	if record == nil {
		return nil, providers.ErrGone
	}
	provider, err := d.host.Profiles.ProviderOf(ctx, record)
	if err != nil {
		return nil, err
	}
	briefly, cancel := context.WithTimeout(ctx, egressTimeout)
	defer cancel()
	_ = d.connectBroker(briefly, d.host.Profiles.Of(record), nil) // a job is collected without a way out too, and the next says why
	d.chooseAuthority(d.host.Profiles.Of(record), record)
	if attaching != nil {
		attaching(d.broker)
	}
	ref := d.remote.ref(providers.Caller{Tenant: d.Place.Tenant, Agent: d.Place.Agent, User: record.User})
	ref.Egress, ref.Existing = d.egress, true
	ref.Base, _ = originOf(record).load(briefly, d.host, d.Place, nil) // what is running has its files already
	sandbox, err := d.remote.open(ctx, provider, ref)
	if err != nil {
		return nil, err
	}
	return d.connected(sandbox, true), nil
}

// reattach is attach for an idle sandbox. If that has ended, the next job will hear of it.
func (d *driver) reattach(ctx context.Context, _ *Connection) (connection *Connection, err error) {
	err = event.Contain(d.Log, func() (err error) {
		connection, err = d.attach(ctx, nil)
		return err
	})
	if errors.Is(err, providers.ErrGone) {
		d.disk.unwatch()
		return nil, d.save(func(sandbox *queue.SandboxRecord) { sandbox.Boot, sandbox.Ended = "", true })
	}
	if errors.Is(context.Cause(ctx), errInterrupted) {
		err = nil
	}
	return connection, Fatal(ctx, err)
}

// connectBroker gives the session its way out, unless its profile has stopped serving its tenant.
func (d *driver) connectBroker(ctx context.Context, p *profile.Profile, progress func(string)) (err error) {
	if d.egress != nil || p == nil || !d.host.Serves(p, d.Place.Tenant) {
		return nil
	}
	d.egress, d.broker, err = p.Egress(ctx, d.Egress(p), progress)
	return err
}

func (d *driver) connected(sandbox providers.Sandbox, staleSettings bool) *Connection {
	info := sandbox.Info()
	volume := d.disk.watch(d.ctx, d.host.Profiles.Of(d.sandbox()), info)
	return &Connection{Sandbox: sandbox, Boot: info.Boot, Broker: d.broker, Volume: volume, lost: sandbox.Lost(), staleSettings: staleSettings}
}

// stop ends the compute, and leaves a notice of the processes that end with it.
func (d *driver) stop(ctx context.Context, old *Connection) (*Connection, error) {
	var notices []wire.Notice
	if old != nil && !event.Closed(d.disk.full()) {
		_ = event.Contain(d.Log, func() error { // a panic is logged, and costs only the notice
			notices = processesEnded(ctx, old.Sandbox.Info())
			return nil
		})
	}
	return nil, d.endCompute(ctx, old, notices)
}

// kill ends compute that may not answer. The result of the job that overran tells of it.
func (d *driver) kill(ctx context.Context, old *Connection) (*Connection, error) {
	return nil, d.endCompute(ctx, old, nil)
}

func (d *driver) endCompute(ctx context.Context, old *Connection, notices []wire.Notice) error {
	old.close()
	defer d.disk.unwatch()
	if d.sandbox().Boot == "" {
		return nil
	}
	if err := d.remote.cleanUp(ctx, providers.Provider.Stop); err != nil {
		return d.abandon(ctx, err)
	}
	overDisk := event.Closed(d.disk.full())
	return d.save(func(sandbox *queue.SandboxRecord) { sandbox.Boot, sandbox.Ended = "", sandbox.Ended || overDisk }, notices...)
}

// expire removes a sandbox that was for one call, or that has outlived destroy_after or its lifetime.
func (d *driver) expire(ctx context.Context, old *Connection) (*Connection, error) {
	old.close()
	sandbox := d.sandbox()
	unasked := sandbox.Mode != wire.PerCall
	err := d.destroy(ctx, func(r *queue.Record) {
		if unasked {
			r.Notices = []wire.Notice{expired(sandbox)}
		}
	})
	if err != nil {
		return nil, d.abandon(ctx, err)
	}
	if unasked {
		d.host.Expired(d.Place, sandbox)
	}
	return nil, nil
}

// destroy removes the sandbox, if there is one, and applies change to the record that says so.
func (d *driver) destroy(ctx context.Context, change func(*queue.Record)) (err error) {
	d.disk.unwatch()
	sandbox := d.sandbox()
	if sandbox != nil && sandbox.Mode != wire.PerCall { // first, since the worker may die halfway
		err = d.saveRecord(func(r *queue.Record) { r.Sandbox.PartlyDestroyed, r.Credentials = true, nil })
	}
	if sandbox != nil && err == nil {
		err = d.remote.destroy(ctx)
	}
	if err != nil {
		return cmp.Or(Fatal(ctx, err), error(wire.AsError(err, wire.CodeProviderUnavailable)))
	}
	d.disk.over.Store(false)
	return d.Records.Update(d.ctx, func(r *queue.Record) {
		r.Sandbox, r.Notices, r.Credentials = nil, nil, nil
		change(r)
	})
}

// abandon makes a warning of a failed stop, unless it is fatal.
func (d *driver) abandon(ctx context.Context, err error) error {
	if fatal := Fatal(ctx, err); fatal != nil {
		return fatal
	}
	d.Log.Warn().Err(err).Str("event", "cleanup_failed").Msg("could not stop a sandbox")
	return cmp.Or(d.save(func(*queue.SandboxRecord) {}), errAbandoned)
}
