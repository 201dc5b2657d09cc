package hosted

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The labels on each sandbox: its fleet, its scope, and a digest of the network policy that it was made with.
const (
	labelOwner   = "sandyard_owner"
	labelScope   = "sandyard_scope"
	labelNetwork = "sandyard_network"
)

const probeTimeout = 30 * time.Second

type provider struct {
	service  Service
	settings providers.Settings
	options  Options
	owner    string
	probeURL *url.URL
}

// New probes a service, and returns its Provider.
func New(ctx context.Context, settings providers.Settings, service Service, options Options) (providers.Provider, error) {
	if settings.Profile == "" { // the defaults might send its key to another server
		return nil, errors.New("the sandbox's profile is gone, and with it the service's address; put the profile back until its sessions are destroyed")
	}
	if options.Lifetime < time.Second || options.Workspace == "" {
		return nil, errors.New("lifetime must be at least 1s, and workspace must name a folder")
	}
	for _, entry := range options.Network.omitted {
		settings.Log.Warn().Str("event", "config_warning").Msgf(
			"the service cannot allow %s, so network_egress is not claimed; it takes host names, and for registries needs package_registries", entry)
	}
	p := &provider{service: service, settings: settings, options: options, owner: confighash.Of(struct{ Fleet wire.PublicKey }{settings.Fleet})}
	var err error
	p.probeURL, err = url.Parse(options.NetworkProbeURL)
	if err != nil || p.probeURL.Hostname() == "" || p.probeURL.Scheme != "http" && p.probeURL.Scheme != "https" {
		return nil, fmt.Errorf("network_probe_url is %.200q; write an http or https URL", options.NetworkProbeURL)
	}
	if p.mustProbe() && options.Network.allows(p.probeURL.Hostname()) {
		p.options.Firewalled = false
		settings.Log.Warn().Str("event", "config_warning").Msgf(
			"network_allow opens %s, by which sandboxes are tested, so network_egress is not claimed; set network_probe_url to another server", p.probeURL.Hostname())
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := p.List(ctx); err != nil {
		return nil, fmt.Errorf("%w; check api_url and the API key", err)
	}
	return p, nil
}

func (p *provider) Capabilities() wire.Capabilities {
	can := remote.Capabilities(p.settings, false)
	can.Isolation = wire.IsolationExternal
	if p.options.Firewalled && len(p.options.Network.omitted) == 0 {
		can.Enforces = []wire.Limit{wire.LimitNetwork}
	}
	return can
}

// UsesOwnFirewall implements providers.Firewalled.
func (*provider) UsesOwnFirewall() {}

// get takes a sandbox that is not this fleet's for a missing one.
func (p *provider) get(ctx context.Context, handle providers.Handle) (Instance, error) {
	if handle == "" {
		return Instance{}, ErrMissing
	}
	instance, err := p.service.Get(ctx, string(handle))
	if err == nil && instance.Labels[labelOwner] != p.owner {
		return Instance{}, ErrMissing
	}
	return instance, err
}

func (p *provider) ofScope(ctx context.Context, scope string) ([]Instance, error) {
	return p.labelled(ctx, map[string]string{labelOwner: p.owner, labelScope: scope})
}

// labelled does not rely on the service's filter, since what it returns may be deleted.
func (p *provider) labelled(ctx context.Context, labels map[string]string) ([]Instance, error) {
	instances, err := p.service.List(ctx, labels)
	return slices.DeleteFunc(instances, func(instance Instance) bool {
		for name, value := range labels {
			if instance.Labels[name] != value {
				return true
			}
		}
		return false
	}), err
}

func (p *provider) Stop(ctx context.Context, handle providers.Handle) error {
	instance, err := p.get(ctx, handle)
	if err == nil {
		err = p.service.Stop(ctx, instance.ID)
	}
	return unlessMissing(err)
}

// Destroy also removes any twin, which a worker leaves if it dies while its create is under way.
func (p *provider) Destroy(ctx context.Context, handle providers.Handle) error {
	instance, err := p.get(ctx, handle)
	if err != nil {
		return unlessMissing(err)
	}
	twins, err := p.ofScope(ctx, instance.Labels[labelScope])
	for _, twin := range twins {
		if twin.ID != instance.ID {
			err = errors.Join(err, unlessMissing(p.service.Delete(ctx, twin.ID)))
		}
	}
	if err != nil {
		return err
	}
	return unlessMissing(p.service.Delete(ctx, instance.ID))
}

func unlessMissing(err error) error {
	if errors.Is(err, ErrMissing) {
		return nil
	}
	return err
}

func (p *provider) List(ctx context.Context) ([]providers.Listing, error) {
	instances, err := p.labelled(ctx, map[string]string{labelOwner: p.owner})
	var listings []providers.Listing
	for _, instance := range instances {
		if scope, err := hex.DecodeString(instance.Labels[labelScope]); err == nil && len(scope) == len(wire.Digest{}) {
			listings = append(listings, providers.Listing{Handle: providers.Handle(instance.ID), Scope: wire.Digest(scope), Running: instance.Running})
		}
	}
	return listings, err
}
