package worker

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/sourcegraph/conc"
	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/op"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/session"
	"github.com/sandyard-project/sandyard/internal/worker/sweep"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// RevocationsFile is where, in its state directory, a worker keeps its copy of the revocations.
const RevocationsFile = "revoked"

// handOverAgain is how soon a draining worker looks again for workers to take its sessions.
const handOverAgain = 5 * time.Second

// A member is a Worker for the length of one lease. It is the queue's Handler.
type member struct {
	worker    *Worker
	node      *queue.Node
	services  *job.Services
	sweeper   *sweep.Sweeper
	snapshots *snapshot.Service
	uploads   *semaphore.Weighted // of the sessions that are moving

	mu       sync.Mutex
	leaving  bool
	sessions map[*queue.Session]*session.Session
	tenants  map[string]*capacity.Tenant
}

func newMember(w *Worker, node *queue.Node, snapshots *snapshot.Service, registry extension.Registry, runtime *extension.Runtime) *member {
	id, trust := w.advert.Node, w.credentials.Trust
	node.Revocations.Path = filepath.Join(w.options.StateDir, RevocationsFile)
	node.Memory.Dir = filepath.Join(w.options.StateDir, "sessions")
	node.SnapshotBytes = func(ctx context.Context, tenant string) (int64, error) {
		usage, err := snapshots.Usage(ctx, tenant)
		return usage.Bytes, err
	}
	admitter := &admission.Admitter{
		Keys: node.Keys, Slots: node.Slots, Trust: trust, Profiles: w.profiles, Protocol: w.advert.Protocol, FirstTenant: node.Tenants.FirstTenant, Log: w.log,
		LostBefore: node.Tenants.LostBefore,
	}
	auditor := &report.Auditor{Node: id, Add: node.AuditLog.Add, Commands: w.options.Config.Audit.Record == "command"}
	stranded := sweep.NewStranded(node, &w.advert)
	copies, firstOpens := sandbox.Copies{Dir: filepath.Join(w.options.StateDir, "bases")}, sandbox.FirstOpens{Dir: filepath.Join(w.options.StateDir, "opening")}
	return &member{
		worker: w, node: node, snapshots: snapshots, sessions: map[*queue.Session]*session.Session{}, tenants: map[string]*capacity.Tenant{},
		uploads: semaphore.NewWeighted(movesAtOnce),
		sweeper: &sweep.Sweeper{
			NodeID: id, Node: node, Profiles: w.profiles, Pool: w.pool, Locks: &w.locks, Stranded: stranded, Log: w.log,
			Copies: copies, FirstOpens: firstOpens,
		},
		services: &job.Services{
			Config: w.options.Config, StateDir: w.options.StateDir, Admitter: admitter, Output: w.output, Pins: &w.pins,
			Catalog: node.Catalog, Lives: node.Members.Lives, Registry: registry, Runtime: runtime, FilesElsewhere: stranded.Notices,
			Reporter: &report.Reporter{
				Node: id, Signer: w.credentials.Signer, Trust: trust, Slots: node.Slots, Auditor: auditor, Metrics: w.metrics,
				Tracer: w.options.Tracing.Tracer("github.com/sandyard-project/sandyard/pkg/worker"), Log: w.log,
			},
			Host: &sandbox.Host{
				Node: id, Profiles: w.profiles, Limiter: w.sandboxes, Pool: w.pool, Space: &w.space, Halting: w.halting,
				AwaitLease: node.Lease.Await, Serves: admitter.Serves, Adverts: node.Members.Adverts, Expired: auditor.Expired,
				Snapshots: snapshots, Copies: copies, FirstOpens: firstOpens,
			},
		},
	}
}

// Route answers what fails verification itself, so that junk never makes a session.
func (m *member) Route(ctx context.Context, e *queue.Entry) (queue.Route, error) {
	r, err := m.services.Admitter.Verify(ctx, e)
	if err != nil {
		return queue.Route{}, err
	}
	refuse := func(ctx context.Context, why *wire.Error) (bool, error) {
		return m.storeUnowned(ctx, r, queue.State{}, admission.Refused(why))
	}
	if r.ID == "" {
		_, err := refuse(ctx, r.Refusal)
		return queue.Route{Settled: true}, err
	}
	return queue.Route{
		Profile: r.Heading.Profile, Protocol: r.Envelope.Protocol, Refuse: refuse,
		GiveUp:   func(ctx context.Context, why *wire.Error) (bool, error) { return m.giveUp(ctx, r, why) },
		NodeDown: func(ctx context.Context, node string) (bool, error) { return downNode{m, node}.answer(ctx, r) },
		Deadline: func(record queue.Record) time.Time { return r.Deadline.CountedFrom(record.Busy.Time()) },
		Force:    r.Refusal == nil && r.Heading.Op == wire.OpDestroy && r.Heading.Force && r.Envelope.CheckTime(time.Now()) == nil,
	}, nil
}

func (m *member) Serve(ctx context.Context, owned *queue.Session) error {
	if err := m.worker.locks.Lock(ctx, owned.Place.Scope); err != nil { // a sweep may be removing what the scope left behind
		return err
	}
	defer m.worker.locks.Unlock(owned.Place.Scope)
	if err := errors.Join(m.sweeper.DestroyAbandoned(ctx, owned.Place.Scope), m.sweeper.DestroyMoved(ctx, owned.Place)); err != nil {
		event.Sleep(ctx, time.Second) // its entries bring the session straight back
		return err
	}
	s := session.New(ctx, m.services, session.Options{Place: owned.Place, Generation: owned.Generation, Log: owned, Tenant: m.tenantOf(owned.Tenancy)})
	m.mu.Lock()
	m.sessions[owned] = s
	if m.leaving {
		s.HandOver()
	}
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.sessions, owned)
	}()
	err := s.Serve()
	if owned.Record().Sandbox.Unplaced() { // before the hand-over, so that a drain which has ended has left nothing
		if err := m.sweeper.DestroyMoved(ctx, owned.Place); err != nil && ctx.Err() == nil {
			m.worker.log.Warn().Err(err).Msg("left the copy of a session that has moved for the next sweep")
		}
	}
	return err
}

func (m *member) served() map[*queue.Session]*session.Session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.sessions)
}

func (m *member) ServeTenant(ctx context.Context, tenancy *queue.Tenancy) {
	var collector conc.WaitGroup
	defer collector.Wait()
	collector.Go(func() { snapshot.Collector{Service: m.snapshots, Sessions: m.node.Catalog}.Run(ctx, tenancy.Name) })
	m.tenantOf(tenancy).KeepShare(ctx)
}

func (m *member) tenantOf(tenancy *queue.Tenancy) *capacity.Tenant {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tenants[tenancy.Name] == nil {
		m.tenants[tenancy.Name] = capacity.NewTenant(tenancy, tenancy.Changed, m.worker.concurrency)
	}
	return m.tenants[tenancy.Name]
}

func (m *member) Query(ctx context.Context, place queue.Place, message []byte) ([]byte, error) {
	r, err := m.services.Admitter.Admit(ctx, &queue.Entry{Place: place, Message: message})
	if err != nil {
		return nil, err
	}
	reply := m.services.Reporter.For(r, nil)
	switch {
	case r.ID != "" && queue.PassesFullLog(r.Envelope): // its sender asks for room in the log, and then publishes it there
		return reply.Seal(&wire.Result{Status: wire.StatusPending}), m.node.Tenants.MakeRoom(ctx, place.Tenant, len(message))
	case r.Refusal != nil:
		return reply.RefuseQuery(r.Refusal), nil
	case !r.Body.Op.IsQuery():
		return reply.RefuseQuery(wire.Errorf(wire.CodeInvalidRequest, "%s is not a query; publish it to the session's log", r.Body.Op)), nil
	}
	result, err := op.Query(ctx, m.services, r)
	return reply.Seal(result), err
}

// Maintain sweeps at once, when a peer has gone, and from time to time.
func (m *member) Maintain(ctx context.Context) {
	for {
		next := m.sweeper.Sweep(ctx)
		if m.moveDue(ctx) {
			next = min(next, time.Second)
		}
		if m.node.Members.Draining() {
			m.handOverMovable()
			next = min(next, handOverAgain)
		}
		if !m.node.Members.AwaitChange(ctx, next) {
			return
		}
	}
}

// handOverMovable gives away the sessions that another worker can serve. The others stay until the worker leaves.
func (m *member) handOverMovable() {
	for owned, s := range m.served() {
		if sandbox := owned.Record().Sandbox; sandbox != nil && owned.CanMove(sandbox.Profile, wire.Protocol1) {
			s.HandOver()
		}
	}
}

func (m *member) Leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaving = true
	for _, s := range m.sessions {
		s.HandOver()
	}
}

func (m *member) Load() queue.Load {
	load := queue.Load{Tenants: m.tenantLoads()}
	maps.DeleteFunc(load.Tenants, func(_ string, jobs queue.TenantLoad) bool { return jobs.Running+jobs.Waiting == 0 })
	load.Room, load.Awake, load.Full = m.worker.sandboxes.Load()
	var diskSpare float64
	diskSpare, load.FullDisk = m.worker.space.Spare(m.worker.options.StateDir)
	load.Scarcity = int((1 - min(diskSpare, m.worker.memory.Spare())) * queue.MaxScarcity)
	load.Places = m.places()
	load.Full = load.Full || load.Places <= 0
	load.Full = load.Full || m.worker.leaving.Load() // so that a new session comes here only if no other worker has room
	return load
}

// places goes by the sessions and not by the permits in use, since a burst of sessions is taken before any of their jobs asks for one.
func (m *member) places() int {
	settings, served := m.worker.options.Config.Worker, m.served()
	freeJobs, freeSandboxes := settings.Concurrency, settings.MaxSandboxes
	for _, owned := range m.node.Owned() {
		jobs, sandboxes := served[owned].Demand()
		freeJobs, freeSandboxes = freeJobs-jobs, freeSandboxes-sandboxes
	}
	return min(freeJobs, freeSandboxes)
}

func (m *member) tenantLoads() map[string]queue.TenantLoad {
	m.mu.Lock()
	defer m.mu.Unlock()
	loads := map[string]queue.TenantLoad{}
	for name, tenant := range m.tenants {
		loads[name] = tenant.Load()
	}
	return loads
}
