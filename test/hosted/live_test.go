//go:build live

package hosted

import (
	"cmp"
	"os"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// liveParallel keeps within the quotas of a small account.
const liveParallel = 2

func need(t *testing.T, variable string) string {
	if os.Getenv(variable) == "" {
		t.Skipf("$%s is not set", variable)
	}
	return os.Getenv(variable)
}

func runLive(t *testing.T, v vendor, block string) {
	backend := v.backend(t, block, func(t *testing.T, _ string) { t.Skip("the service has no way to freeze a sandbox") })
	backend.Parallel = liveParallel
	backend.CheckNetwork = func(_ *testing.T, s *providertest.Session) {
		s.Want(`python3 -c 'import sys, urllib.request as r, urllib.error as e
try: r.urlopen(sys.argv[1], timeout=10)
except e.HTTPError: pass
except OSError: print("denied")' `+v.url, "denied\n")
	}
	providertest.Run(t, backend)
}

func TestLive_Daytona(t *testing.T) {
	runLive(t, daytonaAt(cmp.Or(os.Getenv("DAYTONA_API_URL"), "https://app.daytona.io/api"), need(t, "DAYTONA_API_KEY")), "network_enforced: true")
}

func TestLive_E2B(t *testing.T) {
	runLive(t, e2bAt(cmp.Or(os.Getenv("E2B_API_URL"), "https://api.e2b.app"), need(t, "E2B_API_KEY")), "")
}

func TestLive_SSM(t *testing.T) {
	providertest.Run(t, providertest.Backend{AttachTo: need(t, "SANDYARD_LIVE_INSTANCE"), Bin: bin(t), Type: "ec2_ssm", Parallel: liveParallel})
}
