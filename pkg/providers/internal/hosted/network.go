package hosted

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
)

// A Network is a profile's policy as the services take one. The zero Network denies all.
type Network struct {
	// Open allows every host. Otherwise only Domains are allowed, which may start with "*.".
	Open    bool
	Domains []string
	// omitted holds the entries that the service cannot express.
	omitted []string
}

// NetworkOf keeps up to limit names. The services know no ports, so an entry
// with a port of its own is left out, as is an address, which would be open on all.
func NetworkOf(policy providers.Network, limit int) Network {
	n := Network{Open: policy.Open}
	for _, entry := range policy.Allow {
		name := strings.ToLower(strings.TrimSuffix(entry, ":443"))
		_, err := netip.ParseAddr(name)
		switch {
		case slices.Contains(n.Domains, name):
		case err == nil, strings.ContainsAny(name, ":/,"), !strings.Contains(name, "."), len(n.Domains) == limit:
			n.omitted = append(n.omitted, entry)
		default:
			n.Domains = append(n.Domains, name)
		}
	}
	slices.Sort(n.Domains)
	return n
}

func (n Network) digest() string { return confighash.Of([]any{n.Open, strings.Join(n.Domains, ",")}) }
