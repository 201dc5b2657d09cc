package providers

import (
	"context"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Meter is a Provider that can measure a volume from outside its sandbox.
// Only a Meter may claim wire.LimitDisk; the worker polls it and does the rest.
type Meter interface {
	// DiskUsage returns the bytes that a sandbox's files take up. It may be called during any other call.
	DiskUsage(ctx context.Context, handle Handle) (int64, error)
}

// A Discarder is a Provider whose Stop leaves something of the compute behind.
type Discarder interface {
	// Discard removes all of a sandbox but a volume that has been used. The worker calls it for one that no session knows.
	Discard(ctx context.Context, handle Handle) error
}

// A Comparer is a Provider that can say beforehand what Open would replace, for `worker check --fleet`.
type Comparer interface {
	// Outdated reports whether a sandbox is running, and was started under other settings.
	// It changes nothing, and is called while another process serves the sandbox.
	Outdated(ctx context.Context, handle Handle) (bool, error)
}

// A Firewalled Provider hands Settings.Network to its back end. What that allows
// is reached without the broker, so no package rule can hold.
type Firewalled interface {
	// UsesOwnFirewall only marks the type, and is never called.
	UsesOwnFirewall()
}

// A Granting Provider can give jobs rights of the operator's that the policy does not show, such as a service account's token.
type Granting interface {
	// GrantsRights reports whether it does. The profile then serves only the fleet's first tenant, unless it lists others.
	GrantsRights() bool
}

// A RootChecker is a Provider that can give a writable root on some hosts.
type RootChecker interface {
	// CheckWritableRoot returns nil if it can on this one, whatever Settings.WritableRoot says. Its error says what is lacking.
	CheckWritableRoot(ctx context.Context) error
}

// An Identity is an end user, as whom a back end acts.
type Identity struct {
	User   string
	Groups []string
}

// An Impersonator is a Provider that can act as the request's user, so that
// the back end's own access rules decide.
type Impersonator interface {
	// Authorize asks the back end whether a user may, at this moment, do an
	// operation on the sandbox of ref. It comes before each job and destroy,
	// since an open connection would outlast a change of rules. A refusal is a
	// *wire.Error with CodePermissionDenied.
	Authorize(ctx context.Context, ref Ref, op wire.Op) error
}
