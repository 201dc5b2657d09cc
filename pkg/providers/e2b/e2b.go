// Package e2b runs each scope in a sandbox of E2B's, or of a server that speaks its API.
package e2b

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	e2bAPI       = "https://api.e2b.app"
	e2bSandboxes = "https://sandbox.e2b.app"
)

type config struct {
	APIURL string `yaml:"api_url"`
	// SandboxURL reaches envd. Empty means E2B's if APIURL is, and else APIURL.
	SandboxURL string        `yaml:"sandbox_url"`
	APIKeyFile string        `yaml:"api_key_file"`
	APIKeyEnv  string        `yaml:"api_key_env"`
	Template   string        `yaml:"template"`
	Workspace  string        `yaml:"workspace"`
	Lifetime   time.Duration `yaml:"lifetime"`
	// NetworkProbeURL is empty to test a sandbox's network against the API's own server.
	NetworkProbeURL string `yaml:"network_probe_url"`
}

// New is the providers.Factory of the type e2b.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	c := config{APIURL: e2bAPI, Template: "base", Workspace: wire.Workspace, Lifetime: hosted.DefaultLifetime}
	err := settings.Decode(&c)
	if err != nil {
		return nil, err
	}
	if c.APIURL, err = hosted.BaseURL("api_url", c.APIURL); err != nil {
		return nil, err
	}
	if c.SandboxURL == "" && c.APIURL == e2bAPI {
		c.SandboxURL = e2bSandboxes
	} else if c.SandboxURL == "" {
		c.SandboxURL = c.APIURL
	}
	if c.SandboxURL, err = hosted.BaseURL("sandbox_url", c.SandboxURL); err != nil {
		return nil, err
	}
	key, err := hosted.KeyFrom(settings.ConfigDir, c.APIKeyFile, c.APIKeyEnv, "E2B_API_KEY")
	if err != nil {
		return nil, err
	}
	s := &service{
		config: c, network: hosted.NetworkOf(settings.Network, math.MaxInt),
		api: hosted.API{Name: "E2B", URL: c.APIURL, Key: key, KeyHeader: e2bapi.HeaderAPIKey},
	}
	return hosted.New(ctx, settings, s, hosted.Options{
		Workspace: c.Workspace, Lifetime: c.Lifetime, Network: s.network, Firewalled: true, UploadToWorkspace: true,
		ProbeURL: cmp.Or(c.NetworkProbeURL, c.APIURL),
	})
}
