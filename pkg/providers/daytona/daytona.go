// Package daytona runs each scope in a sandbox of Daytona's, through version 0 of its API.
package daytona

import (
	"context"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
)

// maxDomains is the longest allow list that Daytona takes.
const maxDomains = 10

type config struct {
	hosted.Keys `yaml:",inline"`
	// Empty leaves these two to the organisation's defaults.
	Snapshot string `yaml:"snapshot"`
	Target   string `yaml:"target"`
	// NetworkEnforced is the operator's word that a sandbox's network settings
	// hold. On the lower billing tiers, the organisation's policy overrides them.
	NetworkEnforced bool `yaml:"network_enforced"`
}

// New is the providers.Factory of the type daytona.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	c := config{Keys: hosted.DefaultKeys("https://app.daytona.io/api")}
	if err := settings.Decode(&c); err != nil {
		return nil, err
	}
	key, err := c.Check(settings.ConfigDir, "DAYTONA_API_KEY")
	if err != nil {
		return nil, err
	}
	s := &service{
		config: c, network: hosted.NetworkOf(settings.Network, maxDomains),
		api: hosted.API{Name: "Daytona", URL: c.APIURL, Key: key, KeyHeader: "Authorization", KeyPrefix: "Bearer "},
	}
	return hosted.New(ctx, settings, s, hosted.Options{Keys: c.Keys, Network: s.network, Firewalled: c.NetworkEnforced})
}
