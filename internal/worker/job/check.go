package job

import (
	"cmp"
	"context"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// checkPurge refuses a request that may have run before, and lost its result to a purge.
func checkPurge(ctx context.Context, r *admission.Request, log Log) error {
	purged, err := log.Purged(ctx, r.Envelope.Issued, r.Slot)
	if err != nil || !purged {
		return err
	}
	return wire.Errorf(wire.CodeExpired, "the request was issued %v before its session was destroyed and purged; nothing ran. "+
		"If it is new, its sender's clock is behind the purger's: set the clocks", log.Record().PurgedBefore.Time().Sub(r.Envelope.Issued.Time()))
}

// checkRecord refuses a request that what has become of its session rules out. asked is the network that it must run under.
func checkRecord(r *admission.Request, traits schedule.Traits, record queue.Record, asked *wire.Digest) *wire.Error {
	switch {
	case r.Seq < record.LostBefore:
		return wire.Errorf(wire.CodeSessionUnavailable, "the session's node was gone, and the session has been destroyed; nothing ran")
	case traits.Destroys, traits.Apart:
		return nil
	}
	tenure, now := sandbox.TenureOf(record), time.Now()
	otherImage := sandbox.CheckImage(record.Sandbox, r.Profile, r.Body)
	switch {
	case tenure.Over(now), r.Body.Existing && record.Sandbox == nil:
		return sandbox.ErrNoSandbox
	case otherImage != nil:
		return otherImage
	case traits.SetsLifetime, traits.SetsCredential:
		return nil
	case tenure.Paused(now) && !traits.AtRest:
		return wire.Errorf(wire.CodeInvalidRequest, "the session's sandbox is paused; give it a new lifetime first")
	case tenure != nil && tenure.Terms.Narrowed: // its profile may have been changed since
		return cmp.Or(r.Profile.CheckNarrowing(), checkNetwork(r.Body.Op, record, asked))
	}
	return checkNetwork(r.Body.Op, record, asked)
}

// checkNetwork holds what follows a create in the log to the network that the create asked for. That
// goes on until the next create or destroy, also if the create was refused or its sandbox has ended.
func checkNetwork(op wire.Op, record queue.Record, asked *wire.Digest) *wire.Error {
	terms := cmp.Or(sandbox.TenureOf(record), &wire.Tenure{}).Terms
	switch {
	case asked == nil, op.Controls():
		return nil
	case sandbox.Within(terms, *asked):
		return nil
	case record.Sandbox == nil:
		return wire.Errorf(wire.CodeNotFound, "the session was to have a sandbox with a narrowed network, but its create did not succeed "+
			"or that sandbox has ended; nothing ran. Create it again, or destroy the session to start over with the profile's network")
	case op.IsFile():
		return nil
	}
	return wire.Errorf(wire.CodeInvalidRequest, "the session's last create asked for a narrowed network that its sandbox does not have; nothing ran. "+
		"Use another session, destroy this one, or send a create that asks for the network that it has")
}
