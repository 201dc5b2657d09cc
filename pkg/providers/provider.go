// Package providers is the contract between a worker and the back ends that
// run its sandboxes. Each back end is a subpackage, and providertest checks
// that one keeps the contract.
package providers

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Factory makes the Provider of one profile. It checks the settings and
// probes the back end, and its error tells the operator what to do. It starts
// nothing that lasts, since a Provider is never closed.
//
// It is also called with no Settings.Profile, and none of a profile's settings,
// to reach, stop or destroy a sandbox whose profile has gone.
type Factory func(ctx context.Context, settings Settings) (Provider, error)

// A Provider manages the sandboxes of one profile. A sandbox is a volume, which
// lasts until Destroy, and compute, which is disposable and may outlive the worker.
//
// It is safe for concurrent use; calls about one sandbox never overlap, except
// that Stop may come while Sandbox.Run is blocked.
type Provider interface {
	// Capabilities is constant for the life of the Provider.
	Capabilities() wire.Capabilities
	// Open connects to a sandbox, first making its volume and starting its
	// compute where they are missing. Compute that was started under other
	// settings is replaced.
	Open(ctx context.Context, ref Ref) (Sandbox, error)
	// Stop ends the compute from outside, whatever state it is in, and keeps
	// the volume. Stopping what is not running is no error.
	Stop(ctx context.Context, handle Handle) error
	// Destroy ends the compute and removes the volume. Destroying what does not
	// exist is no error.
	Destroy(ctx context.Context, handle Handle) error
	// List returns the sandboxes, running or not, that this back end holds for
	// this node, or if they are movable for this fleet, under any profile.
	List(ctx context.Context) ([]Listing, error)
}

// A Handle is a provider's own name for a sandbox. The worker keeps it in the
// session's record.
type Handle string

// A Listing describes a sandbox that exists.
type Listing struct {
	Handle  Handle
	Scope   wire.Digest // that it was made for
	Running bool
}

// A Caller says on whose behalf the worker acts. It is zero for a sandbox that is
// made ahead of any request, as for a pool or a survey of the registries.
type Caller struct {
	// Tenant and Agent come from the verified signature. User is the end user that the agent names, if any.
	Tenant, Agent, User string
}

// A Ref says which sandbox to open.
type Ref struct {
	Scope wire.Digest
	// Handle is empty if the scope has had no sandbox yet.
	Handle Handle
	// Generation rises each time that the session changes owner. A sandbox
	// drops its connections of older generations, and refuses new ones.
	Generation uint64
	// Existing asks for the compute that is running, as it is, in order to
	// collect a job. Nothing is made, started or replaced.
	Existing bool
	// Image is the session's own, as a normalised reference, if the provider has Capabilities.Images. Once
	// the sandbox has been made it is Info.Image. Empty means the profile's.
	Image string
	// Base is set for a Snapshotter, in each Open of a session that was made from snapshots, restored or moved.
	Base *Base
	// Caller made the request that needs the sandbox.
	Caller Caller
	// As is the user to act as, under Settings.Impersonate. Nil means the worker itself.
	As *Identity
	// Egress is set if the provider is Brokered, unless the sandbox is to have no way out at all.
	Egress *Egress
	// Progress, if set, tells whoever waits what an Open is spending its time on.
	Progress func(message string)
}

// Errors that the worker acts on. After any other it takes the back end to be
// unavailable, and the sandbox to be possibly alive.
var (
	// ErrGone answers Ref.Existing when the compute is known to have ended.
	ErrGone = errors.New("the sandbox is not running")
	// ErrUnresponsive says that the compute runs but does not answer.
	ErrUnresponsive = errors.New("the sandbox does not answer")
	// ErrSuperseded says that a newer generation has opened the sandbox.
	ErrSuperseded = errors.New("another worker has taken the sandbox over")
	// ErrForgotten says that a job may have run, but its outcome is no longer held.
	ErrForgotten = errors.New("the sandbox no longer holds the job")
)
