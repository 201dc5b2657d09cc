package operator_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/worker"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
	plugin "github.com/sandyard-project/sandyard/pkg/worker"
)

// movable is a provider, and its one sandbox, that any worker can reach.
type movable struct{ exists atomic.Bool }

func (*movable) Capabilities() wire.Capabilities {
	return wire.Capabilities{Operations: wire.SandboxOps(), Movable: true}
}

func (m *movable) Open(context.Context, providers.Ref) (providers.Sandbox, error) {
	m.exists.Store(true)
	return m, nil
}

func (m *movable) Destroy(context.Context, providers.Handle) error {
	m.exists.Store(false)
	return nil
}

func (*movable) Stop(context.Context, providers.Handle) error      { return nil }
func (*movable) List(context.Context) ([]providers.Listing, error) { return nil, nil }
func (*movable) Info() providers.Info                              { return providers.Info{Handle: "box", Boot: "1"} }
func (*movable) Lost() <-chan struct{}                             { return nil }
func (*movable) Close() error                                      { return nil }

func (*movable) Run(context.Context, providers.Job) (providers.Exit, error) {
	return providers.Exit{Status: wire.StatusCompleted}, nil
}

// startWorker starts a worker with one profile of the provider. stop returns once it has left.
func startWorker(t *testing.T, fleet *testfleet.Fleet, provider *movable, profile string) (stop func()) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	testfleet.Check(t, os.WriteFile(path, []byte("profiles: {"+profile+": {type: movable}}\n"), 0o600))
	settings, err := config.Load(path)
	testfleet.Check(t, err)
	factory := func(context.Context, providers.Settings) (providers.Provider, error) { return provider, nil }
	w, err := worker.New(t.Context(), worker.Options{
		Config: settings, Credentials: fleet.Worker.Path, StateDir: t.TempDir(), Guest: "unused",
		Plugins: plugin.Plugins{Providers: map[string]providers.Factory{"movable": factory}},
	})
	testfleet.Check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan error, 1)
	go func() { done <- w.Run(ctx, func() { close(ready) }) }()
	select {
	case <-ready:
	case err := <-done:
		t.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		cancel()
		testfleet.Check(t, <-done)
	})
	t.Cleanup(stop)
	return stop
}

func TestDestroy_OfAMovableSessionWhoseProfileIsGone(t *testing.T) {
	t.Parallel()
	fleet, provider, ctx := testfleet.Start(t), &movable{}, testfleet.Context(t)
	stop := startWorker(t, fleet, provider, "old")
	agent, err := client.Connect(ctx, client.Config{Credentials: fleet.Agent("ada").Path})
	testfleet.Check(t, err)
	defer agent.Close()
	_, err = agent.Do(ctx, client.Command("true"), client.Options{Profile: "old", Session: "work"})
	testfleet.Check(t, err)
	stop()
	startWorker(t, fleet, provider, "new")

	admin, err := operator.Connect(ctx, fleet.Operator.Path, nil)
	testfleet.Check(t, err)
	defer admin.Close()
	destroy := func(force bool) (left int, failure error) {
		sessions, err := admin.Sessions().List(ctx, operator.Selection{})
		testfleet.Check(t, err)
		if len(sessions) != 1 {
			t.Fatalf("the sessions are %+v, want one", sessions)
		}
		failures, err := admin.Sessions().Destroy(ctx, sessions, false, force)
		testfleet.Check(t, err)
		sessions, err = admin.Sessions().List(ctx, operator.Selection{})
		testfleet.Check(t, err)
		return len(sessions), failures[0]
	}

	if left, err := destroy(false); left != 1 || err == nil || !strings.Contains(err.Error(), "--force") {
		t.Errorf("without force: %d sessions are left and the error is %v, want 1 and advice to use --force", left, err)
	}
	if left, err := destroy(true); left != 0 || err != nil || provider.exists.Load() {
		t.Errorf("with force: %d sessions are left, the error is %v and the sandbox exists: %v; want it destroyed", left, err, provider.exists.Load())
	}
}
