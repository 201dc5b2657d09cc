package host

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestFolder_IsOneScopesAlone(t *testing.T) {
	t.Parallel()
	testproperty.NamesScopesApart(t, "state/"+volumesFolder+`/\w+`, func(scope wire.Digest) string {
		place, err := PlaceOf("state", providers.Handle(scope.String()))
		if err != nil || place.Scope != scope {
			t.Errorf("the place of %s = %+v, %v", scope, place, err)
		}
		return place.Volume
	})
}
