package hosted

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestDaytona_ASandboxMustBeSeenToBeCutOff(t *testing.T) {
	t.Parallel()
	secure := httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(secure.Close)
	down := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(down.Close)
	for name, c := range map[string]struct {
		enforces       bool
		network        providers.Network
		block, refusal string
	}{
		"CutOff":           {enforces: true},
		"Open":             {refusal: "its sandbox reached"},
		"OpenPastItsList":  {network: providers.Network{Allow: []string{"a.test"}}, refusal: "its sandbox reached"},
		"OpenOverTLS":      {block: "network_probe_url: " + secure.URL, refusal: "its sandbox reached"},
		"TheTargetIsDown":  {block: "network_probe_url: " + down.URL, refusal: "cannot be tested"},
		"OpenAndNotStrict": {network: providers.Network{Unverified: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fake := newFakeDaytona(t, 0, 0)
			fake.enforces.Store(c.enforces)
			p := fake.provider(t, providers.Settings{Network: c.network}, "network_enforced: true\n"+c.block)
			if c.refusal == "" {
				open(t, p, providers.Ref{})
				return
			}
			if _, err := p.Open(t.Context(), providers.Ref{}); wire.CodeOf(err) != wire.CodePolicyUnenforceable || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("got %v, want %s with %q", err, wire.CodePolicyUnenforceable, c.refusal)
			}
			if left := fake.all(); len(left) > 0 {
				t.Errorf("%+v is left", left)
			}
		})
	}
}
