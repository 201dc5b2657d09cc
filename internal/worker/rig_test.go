package worker_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/worker"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
	plugin "github.com/sandyard-project/sandyard/pkg/worker"
)

// These tests put faults into a provider that real ones cannot be made to have
// on demand. The queue and the client are the real ones; test/e2e has real sandboxes.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A puppet is a provider, and its one sandbox, that does what a command names.
type puppet struct {
	mu                          sync.Mutex
	calls                       []string
	boot                        int
	stopErr                     error
	openErr                     error
	destroyErr                  error
	brokered, movable, collects bool
	released                    chan struct{} // ends the jobs that wait
	lastSeen                    uint64
	beforeCrash                 func()
	// opening is called first in each Open, and stopping in each Stop.
	stopping  func(context.Context)
	opening   func(context.Context, providers.Ref)
	volumes   map[providers.Handle]wire.Digest
	processes []string
	listErr   error
	// pull, if set, makes it run images, and returns the Info.Image of an Open.
	pull func(context.Context, providers.Ref) (string, error)
	// image is the profile's own.
	image string
	// snapshots says that it has them. capturing, if set, gives the error of each Capture.
	snapshots bool
	capturing func(context.Context) error
}

func (p *puppet) note(call string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls = append(p.calls, call)
}

func (p *puppet) called() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

func (p *puppet) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *puppet) Capabilities() wire.Capabilities {
	can := wire.Capabilities{Operations: wire.SandboxOps(), Ecosystems: []string{"python", "node"}, Background: true}
	can.Brokered, can.Movable, can.Collects = p.brokered, p.movable, p.collects
	can.Images, can.DefaultImage = p.pull != nil, p.image
	can.Snapshots, can.Mounts = p.snapshots, p.snapshots
	if p.brokered {
		can.Enforces = []wire.Limit{wire.LimitNetwork}
	}
	return can
}

func (p *puppet) Open(ctx context.Context, ref providers.Ref) (box providers.Sandbox, err error) {
	p.note("open")
	if p.opening != nil {
		p.opening(ctx, ref)
	}
	var image string
	if ref.Image = cmp.Or(ref.Image, p.image); ref.Image != "" {
		if image, err = p.pull(ctx, ref); err != nil {
			return nil, err
		}
	}
	p.set(func() {
		if p.volumes == nil {
			p.volumes = map[providers.Handle]wire.Digest{}
		}
		handle := providers.Handle(ref.Scope.String())
		_, existed := p.volumes[handle]
		box, err = puppetBox{p, providers.Info{Handle: handle, Boot: strconv.Itoa(p.boot), Created: !existed, Processes: p.running, Image: image}}, p.openErr
		if err == nil {
			p.volumes[handle] = ref.Scope
		}
	})
	return box, err
}

func (p *puppet) running(context.Context) ([]string, error) { return p.processes, nil }

func (p *puppet) Stop(ctx context.Context, _ providers.Handle) error {
	p.note("stop")
	if p.stopping != nil {
		p.stopping(ctx)
	}
	return p.stopErr
}

// Destroy fails at most once.
func (p *puppet) Destroy(_ context.Context, handle providers.Handle) (err error) {
	p.note("destroy")
	p.set(func() {
		if err, p.destroyErr = p.destroyErr, nil; err == nil {
			delete(p.volumes, handle)
		}
	})
	return err
}

func (p *puppet) List(context.Context) (all []providers.Listing, err error) {
	p.set(func() {
		for handle, scope := range p.volumes {
			all = append(all, providers.Listing{Handle: handle, Scope: scope})
		}
	})
	return all, p.listErr
}

// A puppetBox is a value that == panics on, as a plugin's may be.
type puppetBox struct {
	*puppet
	info providers.Info
}

func (b puppetBox) Info() providers.Info { return b.info }
func (puppetBox) Lost() <-chan struct{}  { return nil }
func (puppetBox) Close() error           { return nil }

func (b puppetBox) Run(ctx context.Context, job providers.Job) (providers.Exit, error) {
	var again bool
	b.set(func() { again, b.lastSeen = b.lastSeen == job.Seq, job.Seq })
	b.note("run " + job.Request.Command)
	_, _ = job.Stdout.WriteAt([]byte("out"), 0)
	switch command := job.Request.Command; {
	case command == "panic":
		panic("a provider's bug")
	case command == "hang":
		<-ctx.Done()
		return providers.Exit{}, ctx.Err()
	case command == "wait":
		select {
		case <-b.released:
		case <-ctx.Done():
			return providers.Exit{}, ctx.Err()
		}
	case command == "hang up" && !again:
		return providers.Exit{}, errors.New("connection reset")
	case command == "crash" && !again, command == "always crash":
		if b.beforeCrash != nil {
			b.beforeCrash()
		}
		b.set(func() { b.boot++ })
		return providers.Exit{}, errors.New("connection reset")
	}
	return providers.Exit{Status: wire.StatusCompleted}, nil
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

type rig struct {
	t      *testing.T
	puppet *puppet
	fleet  *testfleet.Fleet
	node   string // of the first worker
	// stateDir is the first worker's too.
	stateDir string
	stop     func()
	client   *client.Client
	log      lockedBuffer
}

func newWorker(t *testing.T, profile string, p *puppet, credentials, stateDir string, log zerolog.Logger) (*worker.Worker, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	testfleet.Check(t, os.WriteFile(path, []byte("profiles:\n  default:\n    type: puppet\n"+profile), 0o600))
	settings, err := config.Load(path)
	testfleet.Check(t, err)
	return worker.New(t.Context(), worker.Options{Config: settings, Credentials: credentials, StateDir: stateDir, Guest: "unused", Log: log, Plugins: plugin.Plugins{
		Providers: map[string]providers.Factory{
			"puppet": func(context.Context, providers.Settings) (providers.Provider, error) { return p, nil },
			"unlisted": func(context.Context, providers.Settings) (providers.Provider, error) {
				return &puppet{listErr: errors.New("the engine is down")}, nil
			},
		},
		Rules: map[string]guard.Rule{"pinned": func(s guard.Spec) bool { return strings.Contains(s.Text, "==") }},
	}})
}

func newRig(t *testing.T, profile string, p *puppet) *rig {
	t.Helper()
	r := &rig{t: t, puppet: p, fleet: testfleet.Start(t), stateDir: t.TempDir()}
	r.node, r.stop = r.joinWith(profile, r.stateDir)
	var err error
	r.client, err = client.Connect(t.Context(), client.Config{Credentials: r.fleet.Agent("ada").Path})
	testfleet.Check(t, err)
	t.Cleanup(r.client.Close)
	return r
}

// join starts another worker of the puppet. stop returns once it has handed over.
func (r *rig) join(profile string) (node string, stop func()) {
	r.t.Helper()
	return r.joinWith(profile, r.t.TempDir())
}

func (r *rig) joinWith(profile, stateDir string) (node string, stop func()) {
	r.t.Helper()
	w, err := newWorker(r.t, profile, r.puppet, r.fleet.Worker.Path, stateDir, zerolog.New(&r.log))
	testfleet.Check(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan error, 1)
	go func() { done <- w.Run(ctx, func() { close(ready) }) }()
	select {
	case <-ready:
	case err := <-done:
		r.t.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(stop)
	return w.Advert().Node, stop
}

func (r *rig) want(action client.Action, o client.Options, status wire.Status, code wire.Code) *client.Result {
	r.t.Helper()
	result, err := r.client.Do(testfleet.Context(r.t), action, o)
	if result.Status != status || wire.CodeOf(err) != code {
		r.t.Fatalf("got %s with error %v, want %s with code %q\n%s", result.Status, err, status, code, &r.log)
	}
	return result
}

func (r *rig) wantCalls(want ...string) {
	r.t.Helper()
	if got := r.puppet.called(); !slices.Equal(got, want) {
		r.t.Errorf("the provider got %q, want %q", got, want)
	}
}
