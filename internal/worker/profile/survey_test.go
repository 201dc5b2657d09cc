package profile_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

func loadBrokered(t *testing.T, opening func(context.Context, providers.Ref) error) (*profile.Set, *fake) {
	t.Helper()
	provider := newFake()
	provider.brokered, provider.opening = true, opening
	set, _ := load(t, "policy: {network_egress: allowlist, network_allow: [registries], package_install: {}}", factoryOf(provider))
	return set, provider
}

func slowOpen(ctx context.Context, ref providers.Ref) error {
	ref.Progress("pulling")
	select {
	case <-time.After(time.Minute):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func wantRegistry(t *testing.T, set *profile.Set, progress func(string)) {
	t.Helper()
	got, err := set.Expansions(t.Context(), "p", progress)
	if err != nil || !slices.Equal(got["registries"], []string{"mirror.example.org"}) {
		t.Errorf("Expansions = %v, %v; want the sandbox's registry", got, err)
	}
}

func TestSurvey_IsSharedByTheJobsThatComeDuringIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, provider := loadBrokered(t, slowOpen)
		var all sync.WaitGroup
		all.Go(func() { set.Survey(t.Context()) })
		time.Sleep(time.Second)
		if provider.opened.Load() != 1 {
			t.Error("the survey did not start before a job")
		}
		for range 3 {
			all.Go(func() {
				var heard []string
				wantRegistry(t, set, func(message string) { heard = append(heard, message) })
				if !slices.Equal(heard, []string{"pulling"}) {
					t.Errorf("a job heard %q, want the survey's progress", heard)
				}
			})
		}
		all.Wait()
		out, scope, err := set.Get("p").Egress(t.Context(), egress.ScopeOptions{}, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer scope.Close()
		if opened, destroyed := provider.opened.Load(), provider.destroyed.Load(); opened != 1 || destroyed != 1 || len(out.Registries["python"]) != 1 {
			t.Errorf("opened %d and destroyed %d sandboxes, and found %v; want one of each", opened, destroyed, out.Registries)
		}
	})
}

func TestSurvey_IsTakenOverWhenItsCallerGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, provider := loadBrokered(t, slowOpen)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var first sync.WaitGroup
		first.Go(func() { set.Survey(ctx) })
		synctest.Wait()
		wantRegistry(t, set, nil)
		first.Wait()
		if opened := provider.opened.Load(); opened != 2 {
			t.Errorf("opened %d sandboxes, want 2", opened)
		}
	})
}

func TestSurvey_LetsAJobGoAndRemovesItsSandboxBeforeItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, provider := loadBrokered(t, func(context.Context, providers.Ref) error {
			time.Sleep(time.Minute)
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var survey sync.WaitGroup
		survey.Go(func() { set.Survey(ctx) })
		synctest.Wait()
		began := time.Now()
		if _, _, err := set.Get("p").Egress(ctx, egress.ScopeOptions{}, nil); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != time.Second {
			t.Errorf("Egress = %v after %v, want the deadline's error after 1s", err, time.Since(began))
		}
		survey.Wait()
		if destroyed := provider.destroyed.Load(); destroyed != 1 {
			t.Errorf("Survey returned with %d sandboxes destroyed, want 1", destroyed)
		}
	})
}

func TestSurvey_IsTriedAgainAfterAFailure(t *testing.T) {
	for name, fail := range map[string]func() error{"an error": func() error { return errors.New("engine down") }, "a panic": func() error { panic("engine down") }} {
		synctest.Test(t, func(t *testing.T) {
			set, provider := loadBrokered(t, func(context.Context, providers.Ref) error { return fail() })
			set.Survey(t.Context())
			provider.opening = nil
			if _, err := set.Expansions(t.Context(), "p", nil); err == nil || !strings.Contains(err.Error(), "engine down") {
				t.Errorf("right after %s, Expansions = %v; want that failure", name, err)
			}
			time.Sleep(5 * time.Second)
			wantRegistry(t, set, nil)
		})
	}
}
