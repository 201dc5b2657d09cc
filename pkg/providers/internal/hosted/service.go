// Package hosted is the Provider of a service that rents out sandboxes. The
// service's disk is the volume, and its running machine the compute.
package hosted

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
	"github.com/sandyard-project/sandyard/pkg/wire"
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

// Keys are those of a profile's block that every service has.
type Keys struct {
	APIURL     string `yaml:"api_url"`
	APIKeyFile string `yaml:"api_key_file"`
	APIKeyEnv  string `yaml:"api_key_env"`
	// Workspace is absolute, or relative to the home.
	Workspace string `yaml:"workspace"`
	// Lifetime is how long a sandbox runs on after Connect or Extend.
	Lifetime time.Duration `yaml:"lifetime"`
	// NetworkProbeURL names a server that the worker reaches, and that a restricted sandbox must not. Empty means APIURL.
	NetworkProbeURL string `yaml:"network_probe_url"`
}

// DefaultKeys has a lifetime that outlasts the restart of a worker, and bounds the bill for one that never comes back.
func DefaultKeys(apiURL string) Keys {
	return Keys{APIURL: apiURL, Workspace: wire.Workspace, Lifetime: 30 * time.Minute}
}

// Check trims APIURL, and returns the API key. usual is the variable that holds that unless the profile says otherwise.
func (k *Keys) Check(configDir, usual string) (_ Key, err error) {
	if k.APIURL, err = BaseURL("api_url", k.APIURL); err != nil {
		return nil, err
	}
	k.NetworkProbeURL = cmp.Or(k.NetworkProbeURL, k.APIURL)
	return keyFrom(configDir, k.APIKeyFile, k.APIKeyEnv, usual)
}

// Options describe a Service.
type Options struct {
	Keys
	Network Network
	// Firewalled says that the service can be relied on to apply Network.
	Firewalled bool
	// UploadToWorkspace is as in remote.Options.
	UploadToWorkspace bool
}
