package providers

import (
	"context"
	"sync"
)

// Abilities are the optional interfaces of a provider and of those that it wraps. A nil one is missing.
type Abilities struct {
	Meter        Meter
	Discarder    Discarder
	Comparer     Comparer
	Impersonator Impersonator
	RootChecker  RootChecker
	Snapshotter  Snapshotter
	Firewalled   bool
	GrantsRights bool
}

// Make calls a factory, and returns its provider with all of its abilities.
//
// If the factory passes its context or its Settings on to a built-in factory or to Make, it wraps that provider
// and inherits each ability for which its own type has no method. Of several wrapped providers it inherits only
// Firewalled and GrantsRights, since nothing says which of them a sandbox belongs to.
func Make(ctx context.Context, factory Factory, settings Settings) (Provider, Abilities, error) {
	outer, inner := settings.wrapped, &wrappedProviders{}
	if outer == nil {
		outer, _ = ctx.Value(wrappedKey{}).(*wrappedProviders)
	}
	settings.wrapped = inner
	provider, err := factory(context.WithValue(ctx, wrappedKey{}, inner), settings)
	if err != nil {
		return nil, Abilities{}, err
	}
	abilities := inner.inherited()
	if meter, ok := provider.(Meter); ok {
		abilities.Meter = meter
	}
	if discarder, ok := provider.(Discarder); ok {
		abilities.Discarder = discarder
	}
	if comparer, ok := provider.(Comparer); ok {
		abilities.Comparer = comparer
	}
	if impersonator, ok := provider.(Impersonator); ok {
		abilities.Impersonator = impersonator
	}
	if checker, ok := provider.(RootChecker); ok {
		abilities.RootChecker = checker
	}
	if snapshotter, ok := provider.(Snapshotter); ok {
		abilities.Snapshotter = snapshotter
	}
	if _, ok := provider.(Firewalled); ok {
		abilities.Firewalled = true
	}
	if granting, ok := provider.(Granting); ok {
		abilities.GrantsRights = granting.GrantsRights()
	}
	if outer != nil {
		outer.add(abilities)
	}
	return provider, abilities, nil
}

type wrappedKey struct{}

// wrappedProviders collects the abilities of the providers that one call of a factory makes.
type wrappedProviders struct {
	mu  sync.Mutex
	all []Abilities
}

func (w *wrappedProviders) add(abilities Abilities) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.all = append(w.all, abilities)
}

func (w *wrappedProviders) inherited() (abilities Abilities) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.all) == 1 {
		return w.all[0]
	}
	for _, one := range w.all {
		abilities.Firewalled = abilities.Firewalled || one.Firewalled
		abilities.GrantsRights = abilities.GrantsRights || one.GrantsRights
	}
	return abilities
}

// SurveyorOf returns the Surveyor of a sandbox or of the one that it wraps, or nil.
func SurveyorOf(sandbox Sandbox) Surveyor {
	if surveyor, ok := sandbox.(Surveyor); ok {
		return surveyor
	}
	return sandbox.Info().Surveyor
}
