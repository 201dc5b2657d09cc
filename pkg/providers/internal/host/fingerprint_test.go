package host

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The fingerprints are those of release 5cc10b6. Another would replace every running guest.
func TestFingerprint_IsThatOfTheLastRelease(t *testing.T) {
	t.Parallel()
	const (
		ofNothing = "185270c874c1458850d049cd61f88c942305612c16efda335a658ca25fe04747"
		ofAll     = "9360cda7f8723539eb43fedd4a006f6d63a32b277e6a8cfc003556f5d99a0ef1"
	)
	full := providers.Settings{
		Env: map[string]string{"A": "1", "B": "2"}, Path: []string{"/opt/bin"}, Hidden: []string{"/state"},
		Limits: providers.Limits{MemoryMB: 128, CPU: 0.5, Pids: 64, DiskMB: 100, ReadPaths: []string{"/r"}, WritePaths: []string{"/w"}},
	}
	all := []wire.Limit{wire.LimitMemory, wire.LimitCPU, wire.LimitPids, wire.LimitDisk, wire.LimitNetwork, wire.LimitFSRead, wire.LimitFSWrite}
	for name, c := range map[string]struct {
		settings providers.Settings
		enforces []wire.Limit
		want     string
	}{
		"nothing":                 {providers.Settings{}, nil, ofNothing},
		"nothing but a new limit": {providers.Settings{}, []wire.Limit{"new"}, ofNothing},
		"all":                     {full, all, ofAll},
		"all and a new limit":     {full, append([]wire.Limit{"new"}, all...), ofAll},
	} {
		if got := fingerprintsOf(c.settings, wire.Capabilities{Enforces: c.enforces}).WithHidden; got != c.want {
			t.Errorf("%s: the fingerprint is %s, want %s", name, got, c.want)
		}
	}
}
