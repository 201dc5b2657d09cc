package providers_test

import (
	"context"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// able has every optional interface. Its name tells one from another.
type able struct {
	providers.Provider
	name string
}

func (able) DiskUsage(context.Context, providers.Handle) (int64, error) { return 0, nil }
func (able) Discard(context.Context, providers.Handle) error            { return nil }
func (able) Authorize(context.Context, providers.Ref, wire.Op) error    { return nil }
func (able) Outdated(context.Context, providers.Handle) (bool, error)   { return false, nil }
func (able) UsesOwnFirewall()                                           {}
func (able) GrantsRights() bool                                         { return true }

// builtIn is a factory as the built-in ones are.
func builtIn(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, func(context.Context, providers.Settings) (providers.Provider, error) { return able{name: "inner"}, nil }, settings)
	return made, err
}

type wrapper struct{ providers.Provider }

type meteredWrapper struct {
	providers.Provider
	providers.Meter
}

func TestMake_AWrapperLosesNoAbility(t *testing.T) {
	t.Parallel()
	inner, own := able{name: "inner"}, able{name: "own"}
	all := providers.Abilities{Meter: inner, Discarder: inner, Comparer: inner, Impersonator: inner, Firewalled: true, GrantsRights: true}
	withOwnMeter := all
	withOwnMeter.Meter = meteredWrapper{inner, own}
	wrap := func(factory providers.Factory) providers.Factory {
		return func(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
			p, err := factory(ctx, settings)
			return wrapper{p}, err
		}
	}
	for name, c := range map[string]struct {
		factory providers.Factory
		want    providers.Abilities
	}{
		"no wrapper":   {builtIn, all},
		"one wrapper":  {wrap(builtIn), all},
		"two wrappers": {wrap(wrap(builtIn)), all},
		"settings of its own": {wrap(func(ctx context.Context, _ providers.Settings) (providers.Provider, error) {
			return builtIn(ctx, providers.Settings{})
		}), all},
		"a context of its own": {wrap(func(_ context.Context, settings providers.Settings) (providers.Provider, error) {
			return builtIn(context.Background(), settings)
		}), all},
		"a method of its own": {func(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
			p, err := builtIn(ctx, settings)
			return meteredWrapper{p, own}, err
		}, withOwnMeter},
		"two wrapped": {wrap(func(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
			_, _ = builtIn(ctx, settings)
			return builtIn(ctx, settings)
		}), providers.Abilities{Firewalled: true, GrantsRights: true}},
		"nothing wrapped": {func(context.Context, providers.Settings) (providers.Provider, error) { return wrapper{}, nil }, providers.Abilities{}},
	} {
		if _, got, err := providers.Make(t.Context(), c.factory, providers.Settings{}); err != nil || got != c.want {
			t.Errorf("%s: Make = %+v, %v, want %+v", name, got, err, c.want)
		}
	}
}
