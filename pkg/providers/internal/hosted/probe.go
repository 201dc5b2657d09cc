package hosted

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// allows reports whether the policy opens a host by name.
func (n Network) allows(host string) bool {
	host = strings.ToLower(host)
	return slices.ContainsFunc(n.Domains, func(name string) bool {
		return name == host || strings.HasPrefix(name, "*.") && strings.HasSuffix(host, name[1:])
	})
}

// mustProbe reports whether a sandbox must be seen to be cut off before it takes jobs.
func (p *provider) mustProbe() bool {
	return p.options.Firewalled && !p.options.Network.Open && !p.settings.Network.Unverified
}

// checkCutOff refuses a sandbox that reaches the probe's server. Its silence counts only if the worker does reach that.
func (p *provider) checkCutOff(ctx context.Context, machine remote.Machine) error {
	reached, err := remote.Reaches(ctx, machine, p.probeURL)
	switch {
	case err != nil:
		return fmt.Errorf("test the sandbox's network: %w", err)
	case reached:
		return wire.Errorf(wire.CodePolicyUnenforceable, "the profile %q restricts network_egress, but its sandbox reached %s; nothing ran, and trying "+
			"again will not help until the service applies the sandbox's network settings, or the operator sets strict: false", p.settings.Profile, p.probeURL.Host)
	}

	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, p.probeURL.String(), nil)
	if err != nil {
		return err
	}
	response, err := HTTP.Do(request)
	if err != nil {
		return wire.Errorf(wire.CodePolicyUnenforceable, "the profile %q restricts network_egress, which cannot be tested while the worker itself "+
			"does not reach network_probe_url; nothing ran: %v", p.settings.Profile, err)
	}
	return response.Body.Close()
}
