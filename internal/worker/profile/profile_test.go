package profile_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/internal/worker/scopelock"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A fake is a provider whose sandboxes can only name a registry.
type fake struct {
	providers.Provider
	enforces []wire.Limit
	brokered bool
	// opening, if set, runs in each Open.
	opening           func(context.Context, providers.Ref) error
	opened, destroyed atomic.Int32
}

func newFake() *fake {
	return &fake{enforces: []wire.Limit{wire.LimitNetwork, wire.LimitMemory}}
}

func (f *fake) Capabilities() wire.Capabilities {
	return wire.Capabilities{Operations: []wire.Op{wire.OpRun}, Isolation: wire.IsolationContainer, Enforces: f.enforces, Brokered: f.brokered, Ecosystems: []string{"python"}}
}

func (f *fake) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	f.opened.Add(1)
	if f.opening != nil {
		if err := f.opening(ctx, ref); err != nil {
			return nil, err
		}
	}
	return fakeSandbox{}, nil
}

func (f *fake) Destroy(context.Context, providers.Handle) error {
	f.destroyed.Add(1)
	return nil
}

type fakeSandbox struct{ providers.Sandbox }

func (fakeSandbox) Info() providers.Info { return providers.Info{Handle: "box", Created: true} }
func (fakeSandbox) Close() error         { return nil }

func (fakeSandbox) Registries(context.Context, string) ([]providers.Registry, error) {
	return []providers.Registry{{URL: "https://mirror.example.org/simple"}}, nil
}

func factoryOf(p providers.Provider) providers.Factory {
	return func(context.Context, providers.Settings) (providers.Provider, error) { return p, nil }
}

// wrapping returns the factory of a provider that embeds another, and so has none of its optional methods.
func wrapping(inner providers.Provider) providers.Factory {
	return func(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
		p, _, err := providers.Make(ctx, factoryOf(inner), settings)
		return struct{ providers.Provider }{p}, err
	}
}

// optionsFor describes the one profile "p", of the type "fake", with these further keys.
func optionsFor(t *testing.T, keys string, factory providers.Factory) profile.Options {
	t.Helper()
	c, err := config.Parse("config.yaml", fmt.Appendf(nil, "profiles: {p: {type: fake, %s}}", keys))
	if err != nil {
		t.Fatal(err)
	}
	key := wire.GenerateKey()
	return profile.Options{
		Config: c, Node: "node", StateDir: t.TempDir(), Locks: &scopelock.Locks{}, Providers: map[string]providers.Factory{"fake": factory},
		Credentials: &creds.Credentials{Trust: wire.NewTrust(key.Public()), File: creds.File{FleetSecret: key.Seed()}},
	}
}

func load(t *testing.T, keys string, factory providers.Factory) (*profile.Set, *profile.Profile) {
	t.Helper()
	set, err := profile.Load(t.Context(), optionsFor(t, keys, factory))
	if err != nil {
		t.Fatal(err)
	}
	return set, set.Get("p")
}

func command() *wire.ExecutionRequest {
	return &wire.ExecutionRequest{Op: wire.OpRun, Profile: "p", Argv: []string{"true"}}
}

func wantRefusal(t *testing.T, got *wire.Error, code wire.Code, says string) {
	t.Helper()
	if got == nil || got.Code != code || !strings.Contains(got.Message, says) {
		t.Errorf("refusal = %v, want %s with %q", got, code, says)
	}
}

type firewalled struct{ *fake }

func (firewalled) UsesOwnFirewall() {}

func TestCheck_RefusesPackageRulesBehindAWrappedFirewall(t *testing.T) {
	t.Parallel()
	const keys = "policy: {network_egress: allowlist, network_allow: [a.example.org], package_install: {deny: [six]}}"
	_, p := load(t, keys, wrapping(firewalled{newFake()}))
	_, refusal := p.Check(command())
	wantRefusal(t, refusal, wire.CodePolicyUnenforceable, "package rules")

	_, p = load(t, keys, wrapping(newFake()))
	if timeout, refusal := p.Check(command()); refusal != nil || timeout != 2*time.Minute {
		t.Errorf("with no firewall, Check = %v, %v; want the default timeout", timeout, refusal)
	}
}

func TestCheck_RefusesALimitThatTheProviderCannotEnforce(t *testing.T) {
	t.Parallel()
	for policy, says := range map[string]string{"": "sets memory_mb (by default), which", "memory_mb: 9, pids: 9": "sets memory_mb, pids, which", "strict: false": ""} {
		_, p := load(t, "policy: {"+policy+"}", factoryOf(&fake{enforces: []wire.Limit{wire.LimitNetwork}}))
		r := command()
		if _, refusal := p.Check(r); says != "" {
			wantRefusal(t, refusal, wire.CodePolicyUnenforceable, says)
		} else if refusal != nil {
			t.Errorf("with %s, Check = %v", policy, refusal)
		}
		r.DryRun = true
		if _, refusal := p.Check(r); refusal != nil {
			t.Errorf("with %q, a dry run got %v", policy, refusal)
		}
	}
}

func TestPublic_ShowsOnlyTheLimitsThatHold(t *testing.T) {
	t.Parallel()
	provider := newFake()
	provider.enforces = append(provider.enforces, wire.LimitCPU)
	_, p := load(t, "policy: {cpu: 0.29, disk_mb: 5, strict: false}", factoryOf(provider))
	if want := map[string]string{"cpu": "0.29", "memory_mb": "4096", "network_egress": "deny", "idle_timeout": "15m0s"}; !maps.Equal(p.Public.Limits, want) {
		t.Errorf("Limits = %v, want %v", p.Public.Limits, want)
	}
	if want := (wire.Resources{MilliCPU: 290, MemoryMB: 4096}); p.Public.Resources != want {
		t.Errorf("Resources = %+v, want %+v", p.Public.Resources, want)
	}
	if bytes, meter := p.DiskLimit(); bytes != 0 || meter != nil {
		t.Errorf("DiskLimit = %d, %v; want none", bytes, meter)
	}
}

type granting struct {
	*fake
	grants bool
}

func (g granting) GrantsRights() bool { return g.grants }

func TestPublic_AProviderThatGrantsRightsServesOnlyTheFirstTenant(t *testing.T) {
	t.Parallel()
	for _, grants := range []bool{false, true} {
		_, p := load(t, "", wrapping(granting{newFake(), grants}))
		if audience := p.Public.Audience; !audience.Includes("first", "first") || audience.Includes("second", "first") == grants {
			t.Errorf("with GrantsRights %v, got the audience %+v", grants, audience)
		}
	}
}

type onlyAda struct{ *fake }

func (onlyAda) Authorize(_ context.Context, ref providers.Ref, _ wire.Op) error {
	if ref.As.User != "ada" {
		return wire.Errorf(wire.CodePermissionDenied, "not ada")
	}
	return nil
}

func TestAuthorize_AsksTheBackEndAsTheRequestsUser(t *testing.T) {
	t.Parallel()
	_, p := load(t, "identity: {mode: user}", wrapping(onlyAda{newFake()}))
	r := command()
	wantRefusal(t, p.Authorize(t.Context(), providers.Ref{}, r), wire.CodePermissionDenied, "names none")
	r.User = "bob"
	wantRefusal(t, p.Authorize(t.Context(), providers.Ref{}, r), wire.CodePermissionDenied, "not ada")
	r.User = "ada"
	if refusal := p.Authorize(t.Context(), providers.Ref{}, r); refusal != nil {
		t.Errorf("Authorize(ada) = %v", refusal)
	}
}

func TestSet_ReachesTheSandboxesOfAnEarlierConfiguration(t *testing.T) {
	t.Parallel()
	current, former := newFake(), newFake()
	o := optionsFor(t, "", factoryOf(current))
	o.Providers["former"] = factoryOf(former)
	o.Providers["unused"] = func(context.Context, providers.Settings) (providers.Provider, error) {
		return nil, errors.New("not installed")
	}
	if err := os.MkdirAll(filepath.Join(o.StateDir, "former", "box"), 0o700); err != nil {
		t.Fatal(err)
	}
	set, err := profile.Load(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	record := &queue.SandboxRecord{Profile: "p", Type: "former"}
	if got, err := set.ProviderOf(t.Context(), record); set.Of(record) != nil || got != former || err != nil {
		t.Errorf("Of = %v and ProviderOf = %p, %v; want no profile, and %p", set.Of(record), got, err, former)
	}
	if all, err := set.Providers(t.Context()); len(all) != 2 || all[0] != current || all[1] != former || err != nil {
		t.Errorf("Providers = %v, %v; want the current and the former", all, err)
	}
}
