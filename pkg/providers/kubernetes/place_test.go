package kubernetes

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestPodAndClaim_AreOneScopesAlone(t *testing.T) {
	t.Parallel()
	p := &provider{cluster: &cluster{namespace: "sandboxes"}}
	const labelValue = `[a-z][a-z0-9-]{0,61}[a-z0-9]`
	testproperty.NamesScopesApart(t, labelValue, func(scope wire.Digest) string { return p.locate(providers.Ref{Scope: scope}).name })
}
