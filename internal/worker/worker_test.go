package worker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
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
	can := wire.Capabilities{Operations: wire.SandboxOps(), Ecosystems: []string{"python", "node"}, Brokered: p.brokered, Movable: p.movable, Collects: p.collects}
	if p.brokered {
		can.Enforces = []wire.Limit{wire.LimitNetwork}
	}
	return can
}

func (p *puppet) Open(context.Context, providers.Ref) (box providers.Sandbox, err error) {
	p.note("open")
	p.set(func() { box, err = puppetBox{p, strconv.Itoa(p.boot)}, p.openErr })
	return box, err
}

func (p *puppet) Stop(context.Context, providers.Handle) error {
	p.note("stop")
	return p.stopErr
}

// Destroy fails at most once.
func (p *puppet) Destroy(context.Context, providers.Handle) (err error) {
	p.note("destroy")
	p.set(func() { err, p.destroyErr = p.destroyErr, nil })
	return err
}

func (*puppet) List(context.Context) ([]providers.Listing, error) { return nil, nil }

type puppetBox struct {
	*puppet
	bootID string
}

func (b puppetBox) Info() providers.Info { return providers.Info{Handle: "box", Boot: b.bootID} }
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
	stop   func()
	client *client.Client
	log    lockedBuffer
}

func newWorker(t *testing.T, profile string, p *puppet, credentials string, log zerolog.Logger) (*worker.Worker, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	testfleet.Check(t, os.WriteFile(path, []byte("profiles:\n  default:\n    type: puppet\n"+profile), 0o600))
	settings, err := config.Load(path)
	testfleet.Check(t, err)
	return worker.New(t.Context(), worker.Options{Config: settings, Credentials: credentials, StateDir: t.TempDir(), Guest: "unused", Log: log, Plugins: plugin.Plugins{
		Providers: map[string]providers.Factory{"puppet": func(context.Context, providers.Settings) (providers.Provider, error) { return p, nil }},
		Rules:     map[string]guard.Rule{"pinned": func(s guard.Spec) bool { return strings.Contains(s.Text, "==") }},
	}})
}

func newRig(t *testing.T, profile string, p *puppet) *rig {
	t.Helper()
	r := &rig{t: t, puppet: p, fleet: testfleet.Start(t)}
	r.node, r.stop = r.join(profile)
	var err error
	r.client, err = client.Connect(t.Context(), client.Config{Credentials: r.fleet.Agent("ada").Path})
	testfleet.Check(t, err)
	t.Cleanup(r.client.Close)
	return r
}

// join starts another worker of the puppet. stop returns once it has handed over.
func (r *rig) join(profile string) (node string, stop func()) {
	r.t.Helper()
	w, err := newWorker(r.t, profile, r.puppet, r.fleet.Worker.Path, zerolog.New(&r.log))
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

func TestPanicBecomesThatRequestsResult(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{})
	r.want(client.Command("panic"), client.Options{}, wire.StatusFailed, wire.CodeInternal)
	r.want(client.Command("next"), client.Options{}, wire.StatusCompleted, "")
	r.wantCalls("open", "run panic", "stop", "open", "run next")
}

func TestBackstopAnswersEvenIfTheCleanUpFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{stopErr: errors.New("the engine is down")})
	result := r.want(client.Command("hang"), client.Options{Timeout: 1}, wire.StatusTimedOut, "")
	if string(result.Stdout) != "out" {
		t.Errorf("stdout = %q, want the output so far", result.Stdout)
	}
	r.want(client.Command("next"), client.Options{}, wire.StatusCompleted, "")
	r.wantCalls("open", "run hang", "stop", "open", "run next")
	if got := strings.Count(r.log.String(), `"event":"cleanup_failed"`); got != 1 {
		t.Errorf("the log has %d warnings of the clean-up, want 1", got)
	}
}

func TestFailedCleanUpIsTriedAgain(t *testing.T) {
	t.Parallel()
	const sweepsOften = "  other: {type: puppet, destroy_after: 2s}\n"
	r := newRig(t, "    scope: per_call\n"+sweepsOften, &puppet{destroyErr: errors.New("the engine is down")})
	r.want(client.Command("a"), client.Options{}, wire.StatusCompleted, "")
	testfleet.Await(t, "a second destroy", func() bool { return strings.Count(strings.Join(r.puppet.called(), ","), "destroy") == 2 })
}

func TestStrictPackageRulesRefuseJobsThatCouldReachAnUnknownRegistry(t *testing.T) {
	t.Parallel()
	const policy = "    policy: {package_install: {deny: [evil]}, network_egress: allowlist, network_allow: [%s]}\n"
	open := newRig(t, fmt.Sprintf(policy, "registries, index.test"), &puppet{brokered: true})
	open.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	open.want(client.Mkdir("files-need-no-network"), client.Options{}, wire.StatusCompleted, "")
	open.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	newRig(t, fmt.Sprintf(policy, "registries"), &puppet{brokered: true}).want(client.Command("a"), client.Options{}, wire.StatusCompleted, "")
}

func TestBrokenConnectionCollectsTheSameJob(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{})
	if result := r.want(client.Command("hang up"), client.Options{}, wire.StatusCompleted, ""); string(result.Stdout) != "out" {
		t.Errorf("stdout = %q, want the replayed output once", result.Stdout)
	}
}

func TestLostSandboxRunsAJobAgainOnlyIfRetrySafe(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command   string
		retrySafe bool
		status    wire.Status
		code      wire.Code
		runs      int
	}{
		"unmarked":              {"crash", false, wire.StatusInterrupted, wire.CodeSessionUnavailable, 1},
		"retry-safe":            {"crash", true, wire.StatusCompleted, "", 2},
		"retry-safe, and fatal": {"always crash", true, wire.StatusInterrupted, wire.CodeSessionUnavailable, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "", &puppet{})
			r.want(client.Command(c.command), client.Options{RetrySafe: c.retrySafe}, c.status, c.code)
			if got := strings.Count(strings.Join(r.puppet.called(), ","), "run "); got != c.runs {
				t.Errorf("it ran %d times, want %d", got, c.runs)
			}
		})
	}
}

func TestUnavailableProviderRefusesAndRecovers(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{openErr: errors.New("the engine is down")})
	if result := r.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodeProviderUnavailable); !result.Error.Retryable {
		t.Error("the refusal is not retryable")
	}
	r.puppet.set(func() { r.puppet.openErr = nil })
	r.want(client.Command("b"), client.Options{}, wire.StatusCompleted, "")
}

func TestUsersRuleNarrowsOnTheWorkerBeforeAnyProviderCall(t *testing.T) {
	t.Parallel()
	r := newRig(t, "    policy: {package_install: {}}\n    puppet: {package_rules: {python: [pinned]}}\n", &puppet{})
	o := client.Options{Session: "a-private-name", ID: "once"}
	for range 2 {
		result := r.want(client.Install("", "six==1.0", "unpinned-thing"), o, wire.StatusRefused, wire.CodePermissionDenied)
		if m := result.Error.Message; !strings.Contains(m, "packages[1]") || !strings.Contains(m, "pinned") || strings.Contains(m, "unpinned-thing") {
			t.Errorf("message = %q, want the index and the rule, and not the spec", m)
		}
	}
	r.want(client.CheckInstall("", "six==1.0"), client.Options{Session: o.Session}, wire.StatusCompleted, "")
	r.wantCalls()
	if log := r.log.String(); strings.Count(log, `"event":"denied"`) != 1 || strings.Contains(log, "unpinned-thing") || strings.Contains(log, o.Session) {
		t.Errorf("want one denial, with no spec and no session name, in:\n%s", log)
	}
}

func TestStrictRefusesALimitThatTheProviderCannotEnforce(t *testing.T) {
	t.Parallel()
	strict := newRig(t, "    policy: {memory_mb: 64}\n", &puppet{})
	strict.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	strict.wantCalls()
	lax := newRig(t, "    policy: {memory_mb: 64, strict: false}\n", &puppet{})
	lax.want(client.Command("a"), client.Options{}, wire.StatusCompleted, "")
	if got := strings.Count(lax.log.String(), "cannot enforce memory_mb"); got != 1 {
		t.Errorf("the log has %d warnings of the limit, want 1", got)
	}
}

func TestNew_NamesTheLineOfWhatOnlyAWorkerCanCheck(t *testing.T) {
	t.Parallel()
	for profile, want := range map[string]string{
		"    puppet: {package_rules: {python: [nope]}}\n":                                                                  "package_rules",
		"    policy: {fs_allow_read: [.], credentials: [{host: a.test, header: X, value_file: token}]}\n":                  "move the secret",
		"    policy: {fs_allow_read: [.]}\n  cloud: {type: puppet, puppet: {api_key_file: key}}\ndefault_profile: cloud\n": "move the secret",
		"    puppet: {image: x}\n": "image",
	} {
		_, err := newWorker(t, profile, &puppet{}, "", zerolog.Nop())
		if err == nil || !strings.Contains(err.Error(), "config.yaml:4") || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%q) error = %v, want config.yaml:4 and %s", profile, err, want)
		}
	}
}

func TestRerunsOutputIsWholeAndSaidToBeOne(t *testing.T) {
	t.Parallel()
	var live lockedBuffer
	r := newRig(t, "", &puppet{beforeCrash: func() {
		testfleet.Await(t, "the first run's output", func() bool { return live.String() != "" })
	}})
	result := r.want(client.Command("crash"), client.Options{RetrySafe: true, Stdout: &live}, wire.StatusCompleted, "")
	if live.String() != "outout" || string(result.Stdout) != "out" || !slices.ContainsFunc(result.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeRanAgain }) {
		t.Errorf("got %q live, and %q with %v; want both runs live, the last in the result, and a notice", &live, result.Stdout, result.Notices)
	}
}
