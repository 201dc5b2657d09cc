package report

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Past a tenant's allowance on one worker, commands are cut short and what is not a request's result is only logged.
const (
	auditBurstBytes, auditBytesPerSecond = 64 << 20, 512
	shortCommandBytes                    = 256
)

// opExpire is the operation in the record of a sandbox that was removed unasked.
const opExpire wire.Op = "expire"

// An Auditor writes one worker's records to the fleet's audit stream.
type Auditor struct {
	Node string
	// Add queues a line, and calls stored, if that is set, once the line is in the stream.
	Add func(place queue.Place, line []byte, stored func())
	// Commands says that records hold what ran.
	Commands bool

	allowances sync.Map // of *rate.Limiter, by tenant: all tenants share the stream
}

func (a *Auditor) newRecord(place queue.Place) audit.Record {
	return audit.Record{Time: time.Now(), Tenant: place.Tenant, Agent: place.Agent, Scope: place.Scope.String(), Worker: a.Node}
}

func (a *Auditor) allows(place queue.Place, bytes int) bool {
	stored, _ := a.allowances.LoadOrStore(place.Tenant, rate.NewLimiter(auditBytesPerSecond, auditBurstBytes))
	allowance, _ := stored.(*rate.Limiter)
	return allowance.AllowN(time.Now(), bytes)
}

// result records what became of a request. slot is where that is stored, if it is.
func (a *Auditor) result(r *admission.Request, result *wire.Result, slot queue.State, stored func()) {
	record := a.newRecord(r.Place)
	record.Time, record.Result, record.Request = cmp.Or(slot.Stored, record.Time), slot.Sequence(), r.Hash.String()
	record.Worker = cmp.Or(result.Worker, a.Node)
	record.SetOutcome(result)
	if r.Key != nil { // nothing else of an entry is believed
		record.ID, record.Key, record.ByOperator = r.ID, r.Key.Key.String(), r.Key.Role == wire.RoleOperator
		record.SetHeading(r.Heading)
	}
	if r.Body != nil {
		record.Extension = cmp.Or(record.Extension, r.Body.Extension)
		record.SetUses(r.Body)
	}
	if a.Commands && r.Body != nil && result.Status != wire.StatusRefused {
		record.SetWhatRan(r.Body)
	}
	if len(record.Command) > shortCommandBytes && !a.allows(r.Place, len(record.Command)) {
		record.Command, record.CommandCut = record.Command[:shortCommandBytes], true
	}
	a.Add(r.Place, record.Line(), stored)
}

// Pending records the start of a job whose end may be hours away.
func (a *Auditor) Pending(r *admission.Request) {
	a.result(r, &wire.Result{Status: wire.StatusPending}, queue.State{}, nil)
}

// EgressDenied records a denial by the broker, which may belong to no job.
func (a *Auditor) EgressDenied(place queue.Place, profile, why string) {
	record := a.newRecord(place)
	record.Profile, record.Op = profile, audit.OpEgress
	record.SetOutcome(admission.Refused(wire.Errorf(wire.CodePermissionDenied, "%s", why)))
	a.addIfAllowed(place, record)
}

// NestedInvoke records one extension's call of another, under the request that began the chain.
func (a *Auditor) NestedInvoke(r *admission.Request, extension string, result *wire.Result) {
	record := a.newRecord(r.Place)
	record.SetHeading(r.Heading)
	record.Request, record.Op, record.Extension = r.Hash.String(), audit.OpNestedInvoke, extension
	record.SetOutcome(result)
	a.addIfAllowed(r.Place, record)
}

// Expired records that a sandbox was removed after destroy_after, or at the end of its lifetime.
func (a *Auditor) Expired(place queue.Place, sandbox *queue.SandboxRecord) {
	record := a.newRecord(place)
	record.SetHeading(wire.Heading{Op: opExpire, Profile: sandbox.Profile, User: sandbox.User, Session: sandbox.Session})
	record.Status = wire.StatusCompleted
	a.Add(place, record.Line(), nil)
}

func (a *Auditor) addIfAllowed(place queue.Place, record audit.Record) {
	if line := record.Line(); a.allows(place, len(line)) {
		a.Add(place, line, nil)
	}
}
