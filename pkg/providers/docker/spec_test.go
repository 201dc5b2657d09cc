package docker

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// The hashes are those of release 5cc10b6. Another would replace every running container.
func TestConfigHash_IsThatOfTheLastRelease(t *testing.T) {
	t.Parallel()
	for want, limits := range map[string]providers.Limits{
		"cf6cb9df18c7e31d85b39269b3a5ad46": {},
		"e79eac352eb9af4788ba40c604dbecc0": {MemoryMB: 128, CPU: 0.5, Pids: 64, DiskMB: 100},
	} {
		p := &provider{runtime: "runsc", settings: providers.Settings{Limits: limits}}
		if got := p.configHash("sha256:1234"); got != want {
			t.Errorf("the hash with %+v is %s, want %s", limits, got, want)
		}
	}
}
