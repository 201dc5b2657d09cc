// Package daytona runs each scope in a sandbox of Daytona's, through version 0 of its API.
package daytona

import (
	"cmp"
	"context"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxDomains is the longest allow list that Daytona takes.
const maxDomains = 10

type config struct {
	APIURL     string `yaml:"api_url"`
	APIKeyFile string `yaml:"api_key_file"`
	APIKeyEnv  string `yaml:"api_key_env"`
	// Empty leaves these two to the organisation's defaults.
	Snapshot  string        `yaml:"snapshot"`
	Target    string        `yaml:"target"`
	Workspace string        `yaml:"workspace"`
	Lifetime  time.Duration `yaml:"lifetime"`
	// NetworkEnforced is the operator's word that a sandbox's network settings
	// hold. On the lower billing tiers, the organisation's policy overrides them.
	NetworkEnforced bool `yaml:"network_enforced"`
	// NetworkProbeURL is empty to test a sandbox's network against the API's own server.
	NetworkProbeURL string `yaml:"network_probe_url"`
}

// New is the providers.Factory of the type daytona.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	c := config{APIURL: "https://app.daytona.io/api", Workspace: wire.Workspace, Lifetime: hosted.DefaultLifetime}
	if err := settings.Decode(&c); err != nil {
		return nil, err
	}
	base, err := hosted.BaseURL("api_url", c.APIURL)
	if err != nil {
		return nil, err
	}
	key, err := hosted.KeyFrom(settings.ConfigDir, c.APIKeyFile, c.APIKeyEnv, "DAYTONA_API_KEY")
	if err != nil {
		return nil, err
	}
	s := &service{
		config: c, network: hosted.NetworkOf(settings.Network, maxDomains),
		api: hosted.API{Name: "Daytona", URL: base, Key: key, KeyHeader: "Authorization", KeyPrefix: "Bearer "},
	}
	return hosted.New(ctx, settings, s, hosted.Options{
		Workspace: c.Workspace, Lifetime: c.Lifetime, Network: s.network, Firewalled: c.NetworkEnforced, ProbeURL: cmp.Or(c.NetworkProbeURL, base),
	})
}
