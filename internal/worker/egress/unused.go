package egress

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// UnusedCredentials says of each credential that no request can ever get, why that is.
func (b *Broker) UnusedCredentials() (warnings []string) {
	for host, credentials := range b.credentials {
		for i, c := range credentials {
			why := b.policy.whyOutOfReach(host)
			if why == "" {
				why = whyNeverChosen(credentials, i)
			}
			if why != "" {
				warnings = append(warnings, fmt.Sprintf("the credential for %s (%s) can never apply: %s", c.Host, c.Header, why))
			}
		}
	}
	slices.Sort(warnings)
	return warnings
}

func (p *policy) whyOutOfReach(host address.Host) string {
	if _, err := p.decide(host); err == nil {
		return ""
	}
	if reason, withheld := p.withheld[host]; withheld {
		return reason
	}
	var others []string
	for _, entry := range slices.AppendSeq(slices.Collect(maps.Keys(p.exact)), maps.Keys(p.wildcards)) {
		other := address.Host{Name: host.Name, Port: entry.Port}
		if _, err := p.decide(other); err == nil {
			others = append(others, other.WithPort())
		}
	}
	if others == nil {
		return "network_allow does not cover " + host.WithPort()
	}
	slices.Sort(others)
	return fmt.Sprintf("it is for port %d, and network_allow has only %s; give both the same port", host.Port, strings.Join(slices.Compact(others), ", "))
}

func whyNeverChosen(credentials []Credential, i int) string {
	paths := credentials[i].Paths
	if paths == nil {
		paths = []string{"/"}
	}
	switch {
	case len(paths) == 0:
		return "its list of paths is empty; leave paths out to cover all"
	case !slices.ContainsFunc(paths, func(path string) bool { return slices.Contains(choose(credentials, path), i) }):
		return "another entry sets the same header on all of its paths"
	}
	return ""
}
