package host_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/providers/local"
	"github.com/sandyard-project/sandyard/pkg/providers/subprocess"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

func TestRootless(t *testing.T) {
	t.Parallel()
	hosttest.Rootless(t, "^Test(Run|Open|Stop|Destroy|Files)_/local")
}

var (
	must  = hosttest.Must
	scope = wire.Digest{1, 2, 3}
)

// A rig is a provider with one sandbox open.
type rig struct {
	hosttest.Box
	t        *testing.T
	factory  providers.Factory
	settings providers.Settings
	provider providers.Provider
	handle   providers.Handle
}

// onEach runs a test on each provider of this machine.
func onEach(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	factories := map[string]providers.Factory{"subprocess": subprocess.New}
	if runtime.GOOS == "linux" {
		factories["local"] = local.New
	}
	for name, factory := range factories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &rig{t: t, factory: factory, settings: hosttest.Settings(t)}
			r.restart(providers.Ref{})
			test(t, r)
		})
	}
}

// restart plays a new worker, with the rig's present settings.
func (r *rig) restart(ref providers.Ref) {
	r.t.Helper()
	ref.Scope, ref.Handle = scope, r.handle
	r.provider = hosttest.Provider(r.t, r.factory, r.settings)
	r.Box = hosttest.Open(r.t, r.provider, ref)
	r.handle = r.Info().Handle
}

// path returns where the host has a file of the workspace.
func (r *rig) path(name string) string {
	return filepath.Join(r.settings.StateDir, "volumes", string(r.handle), "workspace", name)
}

func (r *rig) exists(name string) bool {
	_, err := os.Lstat(r.path(name))
	return err == nil
}

func (r *rig) awaitFile(name string) {
	r.t.Helper()
	hosttest.Eventually(r.t, name, func() bool { return r.exists(name) })
}

func (r *rig) touch(name string) { must(r.t, os.WriteFile(r.path(name), nil, 0o644)) }

// waitFor is shell code that waits for a file.
func waitFor(name string) string { return "until [ -e " + name + " ]; do sleep 0.01; done; " }
