package hosted

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/daytona"
	"github.com/sandyard-project/sandyard/pkg/providers/ec2ssm"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func withBlock(settings providers.Settings, block string) providers.Settings {
	settings.Profile = "default"
	settings.Decode = func(into any) error { return yaml.UnmarshalWithOptions([]byte(block), into, yaml.Strict()) }
	return settings
}

func (f *fakeDaytona) factory(t *testing.T, settings providers.Settings, key, block string) (providers.Provider, error) {
	settings.ConfigDir = t.TempDir()
	check(t, os.WriteFile(filepath.Join(settings.ConfigDir, "key"), []byte(key+"\n"), 0o600))
	return daytona.New(t.Context(), withBlock(settings, "api_url: "+f.URL+"/api\napi_key_file: key\nworkspace: workspace\n"+block))
}

func (f *fakeDaytona) provider(t *testing.T, settings providers.Settings, block string) providers.Provider {
	p, err := f.factory(t, settings, apiKey, block)
	check(t, err)
	return p
}

func (f *fakeSSM) provider(t *testing.T, settings providers.Settings, block string) providers.Provider {
	for _, pair := range awsEnv {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	settings.AttachTo = instanceID
	p, err := ec2ssm.New(t.Context(), withBlock(settings, "endpoint: "+f.URL+"\n"+block))
	check(t, err)
	return p
}

// A box drives one open sandbox.
type box struct {
	providers.Sandbox
	t   *testing.T
	seq uint64
}

func open(t *testing.T, p providers.Provider, ref providers.Ref) *box {
	t.Helper()
	sandbox, err := p.Open(t.Context(), ref)
	check(t, err)
	t.Cleanup(func() { sandbox.Close() })
	return &box{Sandbox: sandbox, t: t}
}

type stream struct{ bytes.Buffer }

func (s *stream) WriteAt(p []byte, _ int64) (int, error) { return s.Write(p) }

type result struct {
	providers.Exit
	stdout, stderr stream
	err            error
}

// do runs a job under the next number, unless it has one.
func (b *box) do(job providers.Job) *result {
	ctx, cancel := context.WithTimeout(b.t.Context(), providertest.Patience)
	defer cancel()
	if job.Seq == 0 {
		b.seq++
		job.Seq = b.seq
	}
	if job.Timeout == 0 {
		job.Timeout = time.Minute
	}
	r := &result{}
	job.Stdout, job.Stderr = &r.stdout, &r.stderr
	r.Exit, r.err = b.Run(ctx, job)
	return r
}

func command(text string) *wire.ExecutionRequest {
	return &wire.ExecutionRequest{Op: wire.OpRun, Command: text}
}

func (b *box) want(r *result, code int, stdout string) {
	b.t.Helper()
	if r.err != nil || r.Status != wire.StatusCompleted || r.Code != code || r.stdout.String() != stdout {
		b.t.Fatalf("got %+v (%v), stdout %.200q, stderr %.500q\nwant exit code %d and %.200q", r.Exit, r.err, &r.stdout, &r.stderr, code, stdout)
	}
}

// onBoth runs a test on services that throttle, and lose the reply to every second command.
func onBoth(t *testing.T, test func(*testing.T, providers.Provider)) {
	t.Run("Daytona", func(t *testing.T) { test(t, newFakeDaytona(t, 7, 2).provider(t, providers.Settings{}, "")) })
	t.Run("SSM", func(t *testing.T) { test(t, newFakeSSM(t, 7, 2).provider(t, providers.Settings{}, "")) })
}

func TestAJobRunsOnceWhoeverAsksAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, p providers.Provider) {
		first, tally := open(t, p, providers.Ref{}), command("echo x >> tally; cat tally; exit 194")
		first.want(first.do(providers.Job{Request: tally}), 194, "x\n")

		next := open(t, p, providers.Ref{Handle: first.Info().Handle, Generation: 1, Existing: true})
		next.want(next.do(providers.Job{Request: tally}), 194, "x\n")
		if r := first.do(providers.Job{Request: tally}); !errors.Is(r.err, providers.ErrSuperseded) {
			t.Errorf("the former owner got %+v (%v)", r.Exit, r.err)
		}
		for _, job := range []providers.Job{{Seq: 2, Request: tally, Collect: true}, {Seq: 2, Request: tally}} {
			if r := next.do(job); !r.Unstarted {
				t.Errorf("a job that was given up got %+v (%v)", r.Exit, r.err)
			}
		}
		if r := next.do(providers.Job{Seq: 1, Request: tally}); !errors.Is(r.err, providers.ErrForgotten) {
			t.Errorf("a late repeat got %+v (%v)", r.Exit, r.err)
		}
		next.want(next.do(providers.Job{Seq: 3, Request: command("cat tally; kill -9 $$")}), 137, "x\n")
	})
}

func TestInputAndBothStreamsAreExact(t *testing.T) {
	onBoth(t, func(t *testing.T, p providers.Provider) {
		b, input := open(t, p, providers.Ref{}), make([]byte, 45_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(input)
		request := command(`cat; printf '%s\377' "$K" >&2`)
		request.StreamInput, request.Env = true, map[string]string{"K": "it's $(id)\n"}
		r := b.do(providers.Job{Request: request, Input: func(offset int64) io.ReadCloser { return io.NopCloser(bytes.NewReader(input[offset:])) }})
		if b.want(r, 0, string(input)); r.stderr.String() != "it's $(id)\n\xff" {
			t.Errorf("stderr is %q", &r.stderr)
		}
	})
}

func TestDaytona_AnInstallIsAnArgvAndIsRepaired(t *testing.T) {
	t.Parallel()
	tools := providers.Toolchain{Installers: map[string][]string{"python": {"./pip", "install"}}}
	b := open(t, newFakeDaytona(t, 0, 0).provider(t, providers.Settings{Toolchain: tools}, ""), providers.Ref{})
	b.want(b.do(providers.Job{Request: command(`printf '#!/bin/sh\n[ -e go ] || sleep 60\nprintf "<%%s>" "$@"' > pip; chmod +x pip`)}), 0, "")

	install := &wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{"a>=1; python_version<'4'"}}
	r := b.do(providers.Job{Request: install, Timeout: 200 * time.Millisecond})
	if r.Status != wire.StatusTimedOut || len(r.Notices) != 1 || r.Notices[0].Code != wire.NoticeInstallIncomplete {
		t.Fatalf("got %+v (%v), want timed_out and incomplete", r.Exit, r.err)
	}
	b.want(b.do(providers.Job{Request: command("touch go\n#" + strings.Repeat("long", 100_000))}), 0, "")
	b.want(b.do(providers.Job{Request: install}), 0,
		"<install><--no-input><--disable-pip-version-check><--user><--ignore-installed><--><a>=1; python_version<'4'>")
}

func TestDaytona_TheNetworkIsMappedAndClaimedOnlyIfItHolds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		network          providers.Network
		block, domains   string
		blocked, claimed bool
	}{
		"Deny":       {block: "network_enforced: true", blocked: true, claimed: true},
		"LowTier":    {blocked: true},
		"Allow":      {network: providers.Network{Open: true}},
		"Names":      {network: providers.Network{Allow: []string{"a.test:443", "*.b.test"}}, block: "network_enforced: true", domains: "*.b.test,a.test", claimed: true},
		"NotByNames": {network: providers.Network{Allow: []string{"a.test:8443", "192.0.2.1"}}, block: "network_enforced: true", blocked: true},
	} {
		t.Run(name, func(t *testing.T) {
			fake := newFakeDaytona(t, 0, 0)
			fake.enforces.Store(true)
			p := fake.provider(t, providers.Settings{Network: c.network}, c.block)
			handle := open(t, p, providers.Ref{}).Info().Handle
			if got, claimed := fake.all()[0], len(p.Capabilities().Enforces) > 0; got.NetworkBlockAll != c.blocked || got.DomainAllowList != c.domains || claimed != c.claimed {
				t.Errorf("got %+v, claimed: %v; want %+v", got, claimed, c)
			}
			changed := fake.provider(t, providers.Settings{Network: providers.Network{Allow: []string{"other.test"}}}, "")
			if _, err := changed.Open(t.Context(), providers.Ref{Handle: handle}); wire.CodeOf(err) != wire.CodePolicyUnenforceable {
				t.Errorf("under another policy, Open gave %v", err)
			}
			if state := fake.all()[0].State; state != "stopped" {
				t.Errorf("the sandbox with the earlier policy is %s", state)
			}
		})
	}
}

func TestDaytona_ASandboxThatCannotBeUsedIsNotLeftBehind(t *testing.T) {
	t.Parallel()
	fake, file := newFakeDaytona(t, 0, 0), filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(file, []byte(apiKey), 0o600))
	block := "api_url: " + fake.URL + "/api\napi_key_file: " + file + "\nworkspace: /proc/cannot-be-made"
	p, err := daytona.New(t.Context(), withBlock(providers.Settings{}, block))
	check(t, err)
	if _, err := p.Open(t.Context(), providers.Ref{}); err == nil || len(fake.all()) > 0 {
		t.Errorf("Open gave %v, and left %+v", err, fake.all())
	}

	orphaned := withBlock(providers.Settings{}, block)
	orphaned.Profile = ""
	if _, err := daytona.New(t.Context(), orphaned); err == nil || !strings.Contains(err.Error(), "put the profile back") {
		t.Errorf("with no profile, New gave %v", err)
	}
}

func TestDaytona_TheLifetimeIsRoundedUpAndExtended(t *testing.T) {
	t.Parallel()
	fake := newFakeDaytona(t, 0, 0)
	open(t, fake.provider(t, providers.Settings{}, "lifetime: 1s"), providers.Ref{})
	if b := fake.all()[0]; b.AutoStopInterval != 1 || b.AutoDeleteInterval == nil || *b.AutoDeleteInterval >= 0 {
		t.Errorf("got %+v, want a stop after one minute, and no deletion", b)
	}
	providertest.Eventually(t, "two extensions", func() bool { return fake.refreshes.Load() >= 2 })
}

func TestDaytona_ARefusedKeyIsNotRepeated(t *testing.T) {
	t.Parallel()
	fake := newFakeDaytona(t, 0, 0)
	for key, want := range map[string]string{"hunter2": "401", "hunter2\nhunter2": "must hold the API key"} {
		if _, err := fake.factory(t, providers.Settings{}, key, ""); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q and no key", err, want)
		}
	}
}

func TestSSM_ActsOnlyAsTheUser(t *testing.T) {
	fake := newFakeSSM(t, 0, 0)
	p := fake.provider(t, providers.Settings{Impersonate: true}, "role_arn: '"+rolePrefix+"{user}'")
	for user, want := range map[string]wire.Code{
		"ada": "", "eve": wire.CodePermissionDenied, "bob": wire.CodePermissionDenied, "x/ada": wire.CodePermissionDenied, "": wire.CodePermissionDenied,
	} {
		err := p.(providers.Impersonator).Authorize(t.Context(), providers.Ref{As: &providers.Identity{User: user}}, wire.OpRun)
		if wire.CodeOf(err) != want || (err == nil) != (want == "") {
			t.Errorf("%q got %v, want %q", user, err, want)
		}
	}
	b := open(t, p, providers.Ref{As: &providers.Identity{User: "ada"}})
	b.want(b.do(providers.Job{Request: command("echo hi")}), 0, "hi\n")
	successor := open(t, p, providers.Ref{Handle: b.Info().Handle, Generation: 1, Existing: true})
	successor.want(successor.do(providers.Job{Request: command(""), Collect: true}), 0, "hi\n")

	fake.mu.Lock()
	defer fake.mu.Unlock()
	if len(fake.senders) != 1 || !fake.senders["ada"] {
		t.Errorf("commands came from %v, want only ada", fake.senders)
	}
}

func TestSSM_RefusesWhatDoesNotFit(t *testing.T) {
	b := open(t, newFakeSSM(t, 0, 0).provider(t, providers.Settings{}, ""), providers.Ref{})
	b.want(b.do(providers.Job{Request: command("echo fits #" + strings.Repeat("x", 35_000))}), 0, "fits\n")
	counting := command("wc -c #" + strings.Repeat("<&>", 10_000))
	counting.Input = make([]byte, 15_000)
	input := func(int64) io.ReadCloser { return io.NopCloser(bytes.NewReader(counting.Input)) }
	b.want(b.do(providers.Job{Request: counting, Input: input}), 0, "15000\n")
	if r := b.do(providers.Job{Request: command(strings.Repeat("x", 40_000))}); r.Status != wire.StatusRefused || r.Error.Code != wire.CodeTooLarge {
		t.Errorf("got %+v (%v), want too_large", r.Exit, r.err)
	}
}
