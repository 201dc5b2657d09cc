// Package e2b runs each scope in a sandbox of E2B's, or of a server that speaks its API.
package e2b

import (
	"cmp"
	"context"
	"math"
	"net/url"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
)

const (
	e2bAPI       = "https://api.e2b.app"
	e2bSandboxes = "https://sandbox.e2b.app"
)

type config struct {
	hosted.Keys `yaml:",inline"`
	// SandboxURL reaches envd. Empty means E2B's if APIURL is, and else APIURL.
	SandboxURL string `yaml:"sandbox_url"`
	Template   string `yaml:"template"`
}

// New is the providers.Factory of the type e2b.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	c := config{Keys: hosted.DefaultKeys(e2bAPI), Template: "base"}
	if err := settings.Decode(&c); err != nil {
		return nil, err
	}
	key, err := c.Check(settings.ConfigDir, "E2B_API_KEY")
	if err != nil {
		return nil, err
	}
	if c.SandboxURL == "" && c.APIURL == e2bAPI {
		c.SandboxURL = e2bSandboxes
	}
	if c.SandboxURL, err = hosted.BaseURL("sandbox_url", cmp.Or(c.SandboxURL, c.APIURL)); err != nil {
		return nil, err
	}
	s := &service{
		config: c, network: hosted.NetworkOf(settings.Network, math.MaxInt),
		api: hosted.API{Name: "E2B", URL: c.APIURL, Key: key, KeyHeader: e2bapi.HeaderAPIKey},
	}
	leaks := opensResolver(c.APIURL, s.network)
	if leaks {
		settings.Log.Warn().Str("event", "config_warning").Msg(
			"E2B opens a public DNS server to a sandbox that may reach any name, so network_egress is not claimed; to accept that, set strict: false")
	}
	return hosted.New(ctx, settings, s, hosted.Options{Keys: c.Keys, Network: s.network, Firewalled: !leaks, UploadToWorkspace: true})
}

// opensResolver reports whether the service is E2B's own and has names to allow. Data can then leave in DNS queries.
func opensResolver(api string, network hosted.Network) bool {
	u, err := url.Parse(strings.ToLower(api))
	return err == nil && len(network.Domains) > 0 && (strings.HasSuffix(u.Hostname(), ".e2b.app") || strings.HasSuffix(u.Hostname(), ".e2b.dev"))
}
