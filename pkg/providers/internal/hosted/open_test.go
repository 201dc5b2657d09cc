package hosted

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// The hashes are those of release 5cc10b6. Others would restart or retire every sandbox.
func TestConfigHash_IsThatOfTheLastRelease(t *testing.T) {
	t.Parallel()
	p := &provider{
		settings: providers.Settings{Env: map[string]string{"A": "1", "B": "2"}, Path: []string{"/opt/bin"}},
		options:  Options{Keys: Keys{Workspace: "/workspace"}, Network: Network{Domains: []string{"a.test", "b.test"}}},
	}
	if got, want := p.configHash(), "efa59e6e2209a02b270c9dd62079b3a2"; got != want {
		t.Errorf("the settings' hash is %s, want %s", got, want)
	}
	if got, want := p.options.Network.digest(), "67406e8cd78d3c4bc2d747f7104b0134"; got != want {
		t.Errorf("the network's hash is %s, want %s", got, want)
	}
}
