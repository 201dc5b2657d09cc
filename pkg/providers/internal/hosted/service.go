// Package hosted is the Provider of a service that rents out sandboxes. The
// service's disk is the volume, and its running machine the compute.
package hosted

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

// ErrMissing says that a service has no such sandbox.
var ErrMissing = errors.New("the service has no such sandbox")

// A Service is a client of one vendor's API. It retries what is safe to retry,
// and its calls return when the deed is done.
type Service interface {
	// List returns the sandboxes that have all of these labels.
	List(ctx context.Context, labels map[string]string) ([]Instance, error)
	Get(ctx context.Context, id string) (Instance, error)
	// Create makes a sandbox under the profile's network policy. The name is unique to its scope.
	Create(ctx context.Context, name string, labels map[string]string) (Instance, error)
	// Connect returns a sandbox's machine, which it starts if need be.
	Connect(ctx context.Context, id string) (remote.Machine, error)
	// Extend puts off the stop that the service makes by itself.
	Extend(ctx context.Context, id string) error
	// Stop ends a sandbox's processes and keeps its disk.
	Stop(ctx context.Context, id string) error
	Delete(ctx context.Context, id string) error
}

// An Instance is a sandbox, as its service describes it.
type Instance struct {
	ID      string
	Labels  map[string]string
	Running bool
}

// Options describe a Service.
type Options struct {
	// Workspace is absolute, or relative to the home.
	Workspace string
	// Lifetime is how long a sandbox runs on after Connect or Extend.
	Lifetime time.Duration
	Network  Network
	// Firewalled says that the service can be relied on to apply Network.
	Firewalled bool
	// ProbeURL names a server that the worker reaches, and that a sandbox under Network must not.
	ProbeURL string
	// UploadToWorkspace is as in remote.Options.
	UploadToWorkspace bool
}

// DefaultLifetime outlasts the restart of a worker, and bounds the bill for one that never comes back.
const DefaultLifetime = 30 * time.Minute
