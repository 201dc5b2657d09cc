package impact

import (
	"context"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// outdated is a provider that would replace every sandbox.
type outdated struct{ providers.Provider }

func (outdated) Capabilities() wire.Capabilities                          { return wire.Capabilities{} }
func (outdated) Outdated(context.Context, providers.Handle) (bool, error) { return true, nil }

func load(t *testing.T, node, text string) (*wire.Advert, *profile.Set) {
	t.Helper()
	settings, err := config.Parse("config.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	key := wire.GenerateKey()
	set, err := profile.Load(t.Context(), profile.Options{
		Config: settings, Credentials: &creds.Credentials{Trust: wire.NewTrust(key.Public()), File: creds.File{FleetSecret: key.Seed()}},
		Providers: map[string]providers.Factory{"box": func(context.Context, providers.Settings) (providers.Provider, error) { return outdated{}, nil }},
	})
	if err != nil {
		t.Fatal(err)
	}
	advert := &wire.Advert{Node: node}
	for _, p := range set.All() {
		advert.Profiles = append(advert.Profiles, p.Public)
	}
	return advert, set
}

func TestForecast_CoversTheWorkersThatShareTheConfiguration(t *testing.T) {
	t.Parallel()
	const shared = "profiles: {default: {type: box}, edited: {type: box}, removed: {type: box}, elsewhere: {type: box}}"
	var workers []queue.Worker
	for node, text := range map[string]string{"own": shared, "twin": shared, "unlike": "profiles: {elsewhere: {type: box}}"} {
		advert, _ := load(t, node, text)
		workers = append(workers, queue.Worker{Node: node, Advert: advert})
	}
	workers = append(workers, queue.Worker{Node: "gone"})
	for _, c := range []struct {
		checker, node, profile string
		asleep                 bool
		want                   Effect
	}{
		{"own", "own", "edited", false, Restarts},
		{"own", "own", "edited", true, None},
		{"own", "twin", "edited", false, MayRestart},
		{"own", "twin", "default", false, None},
		{"own", "twin", "removed", true, Stranded},
		{"own", "", "removed", true, Stranded},
		{"own", "", "elsewhere", true, None},
		{"own", "unlike", "elsewhere", false, None},
		{"own", "gone", "removed", true, None},
		{"own", "own", "long gone", true, None},
		{"laptop", "unlike", "elsewhere", true, Stranded},
		{"gone", "gone", "removed", true, Stranded},
	} {
		advert, profiles := load(t, c.checker, "profiles: {default: {type: box}, edited: {type: box, env: {A: b}}}")
		sandbox := &queue.SandboxRecord{Profile: c.profile, Type: "box", Mode: wire.PerSession, Node: c.node, LastUsed: wire.InstantOf(time.Now())}
		if !c.asleep {
			sandbox.Boot = "boot"
		}
		if got, err := newForecast(workers, advert, profiles).effectOn(t.Context(), queue.Place{}, queue.Record{Sandbox: sandbox}); got != c.want || err != nil {
			t.Errorf("%+v: got %s and %v", c, got, err)
		}
	}
}
