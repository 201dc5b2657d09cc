package docker

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestContainerAndVolume_AreOneScopesAlone(t *testing.T) {
	t.Parallel()
	p := &provider{settings: providers.Settings{Owner: "node"}}
	testproperty.NamesScopesApart(t, `sandyard-node-\w+`, func(scope wire.Digest) string {
		b := p.boxOf(scope)
		if again, ok := p.boxNamed(b.handle()); !ok || again != b {
			t.Errorf("%+v reads back as %+v, %v", b, again, ok)
		}
		return b.name
	})
}
