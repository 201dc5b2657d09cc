package sandbox

import (
	"cmp"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ErrNoSandbox refuses a request that needs the sandbox which the session had.
var ErrNoSandbox = wire.Errorf(wire.CodeNotFound, "the session has no sandbox: it has had none, or that was destroyed or reached the end of its lifetime")

// TenureOf returns the lifetime and terms of a session's sandbox, or nil if it has no end.
func TenureOf(record queue.Record) *wire.Tenure {
	if record.Sandbox == nil {
		return nil
	}
	return record.Sandbox.Tenure
}

// termsOf never returns nil.
func termsOf(sandbox *queue.SandboxRecord) *wire.Terms {
	return &cmp.Or(sandbox.Tenure, &wire.Tenure{}).Terms
}

// recordStart writes down that a request has made or woken the sandbox, and what the session lost since it was last open.
func recordStart(record *queue.Record, r *admission.Request, info providers.Info, origin Origin, node string, authority int) {
	now, can := time.Now(), r.Profile.Public.Capabilities
	sandbox := record.Sandbox
	if sandbox != nil {
		record.Notices = withNotices(record.Notices, whatWasLost(sandbox, info, r.Profile))
	} else {
		sandbox = &queue.SandboxRecord{Created: wire.InstantOf(now)}
	}
	if record.Sandbox == nil && r.Body.Terms != nil { // in the same write, so that it is never without them
		sandbox.Tenure = &wire.Tenure{Terms: *r.Body.Terms, Ends: wire.InstantOf(now.Add(r.Body.Lifetime.Duration()))}
		record.Notices = nil // its sender knows that it is new
	}
	origin.base.Pending = false
	setIdentity(sandbox, r, origin)
	if !can.Movable {
		sandbox.Node = node
	}
	if sandbox.Boot != info.Boot {
		sandbox.Authority = authority
	}
	sandbox.Inspectable = !sandbox.LacksAuthority() || sandbox.Boot != info.Boot
	sandbox.Handle, sandbox.Boot, sandbox.LastUsed = string(info.Handle), info.Boot, wire.InstantOf(now)
	sandbox.Ended, sandbox.PartlyDestroyed = false, false
	record.Sandbox, record.Reserved = sandbox, false
}

// setIdentity writes down whose the sandbox is, and of what kind. It belongs to no node.
func setIdentity(sandbox *queue.SandboxRecord, r *admission.Request, origin Origin) {
	sandbox.Profile, sandbox.Attached = r.Profile.Config.Name, r.Profile.Public.Capabilities.Attached
	sandbox.SetType(r.Profile.Config.Type, origin.image)
	sandbox.SetBase(origin.base)
	sandbox.Mode, sandbox.User, sandbox.Session, sandbox.Node = r.Mode, r.Heading.User, "", ""
	if r.Mode == wire.PerSession {
		sandbox.Session = r.Heading.Session
	}
}

// recordFork writes down a sandbox that has yet to be started.
func recordFork(record *queue.Record, r *admission.Request, origin Origin) {
	now := wire.InstantOf(time.Now())
	sandbox := &queue.SandboxRecord{Created: now, LastUsed: now, Alias: new(nameFor(r.Place.Scope, nil, origin.base.Snapshot))}
	setIdentity(sandbox, r, origin)
	record.Sandbox, record.Reserved = sandbox, false
}

// recordRestore gives a stopped sandbox the files of target. What its next job would have heard of the old ones no longer holds.
func recordRestore(record *queue.Record, target, replaced string) {
	sandbox := record.Sandbox
	base := sandbox.Base().On(target)
	base.Restored, base.Replaced = target, replaced
	sandbox.SetBase(base)
	sandbox.Ended, sandbox.PartlyDestroyed, record.Notices = false, false, nil
}

// applyKeep sets the lifetime. An extend never shortens one, not even one that a pause has interrupted, and no end is the longest.
func applyKeep(sandbox *queue.SandboxRecord, r *wire.ExecutionRequest, now time.Time) {
	tenure := *cmp.Or(sandbox.Tenure, &wire.Tenure{})
	ends, endless := tenure.Ends, sandbox.Tenure == nil
	if tenure.Suspended {
		ends, endless = sandbox.EndsAfterPause, sandbox.EndlessAfterPause
	}
	tenure.Ends, tenure.Suspended = wire.InstantOf(now.Add(r.Lifetime.Duration())), r.Pause
	sandbox.Tenure, sandbox.EndsAfterPause, sandbox.EndlessAfterPause = &tenure, 0, false
	switch {
	case r.Pause:
		sandbox.EndsAfterPause, sandbox.EndlessAfterPause = ends, endless
	case r.Extend && endless:
		sandbox.Tenure = nil
	case r.Extend:
		tenure.Ends = max(tenure.Ends, ends)
	}
}
