package e2b

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosted"
)

func TestOpensResolver_OnlyWithNamesOnE2BsOwnService(t *testing.T) {
	t.Parallel()
	names := hosted.Network{Domains: []string{"a.test"}}
	for api, want := range map[string]bool{e2bAPI: true, "https://API.e2b.dev:443": true, "https://gateway.test": false} {
		if got := opensResolver(api, names); got != want || opensResolver(api, hosted.Network{}) {
			t.Errorf("%s opens a resolver with names: %v, want %v, and never with none", api, got, want)
		}
	}
}
