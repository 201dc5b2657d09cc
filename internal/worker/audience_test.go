package worker

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type grantingProvider struct {
	providers.Provider
	grants bool
}

func (g grantingProvider) GrantsRights() bool { return g.grants }

func TestAudience_AProviderThatGrantsRightsServesOnlyTheFirstTenant(t *testing.T) {
	for _, grants := range []bool{false, true} {
		p := &profile{config: &config.Profile{}, provider: grantingProvider{grants: grants}}
		p.public.Capabilities.Isolation = wire.IsolationContainer
		if audience := p.audience(); !audience.Includes("first", "first") || audience.Includes("second", "first") == grants {
			t.Errorf("with GrantsRights %v, got the audience %+v", grants, audience)
		}
	}
}
