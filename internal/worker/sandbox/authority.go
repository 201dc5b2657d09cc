package sandbox

import (
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// chooseAuthority gives the broker its CA, and returns the generation of the secret that this derives from.
// A process may read its roots only once. So a sandbox that is awake keeps the CA that it started
// with, and one that can move starts with a CA that each of its profile's workers has. p and sandbox may be nil.
func (d *driver) chooseAuthority(p *profile.Profile, sandbox *queue.SandboxRecord) (generation int) {
	generation = d.host.Profiles.SecretGeneration()
	switch {
	case sandbox != nil && sandbox.Boot != "":
		generation = min(generation, sandbox.Authority)
	case generation > 0 && p != nil && p.Public.Capabilities.Movable:
		for _, advert := range d.host.Adverts() {
			if advert.Profile(p.Config.Name) != nil {
				generation = min(generation, generationOf(advert))
			}
		}
	}
	if d.egress != nil && d.egress.Open {
		d.broker.UseSecret(generation)
		egress := *d.egress // the provider may still have the last
		egress.Roots, d.egress = d.broker.Roots(), &egress
	}
	return generation
}

func generationOf(advert *wire.Advert) int {
	if advert.Protocol <= wire.Protocol5 { // the first release reads only the first secret of its file
		return 0
	}
	return wire.PeekKeyRecord(advert.Signer).SecretGeneration
}
