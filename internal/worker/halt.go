package worker

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// Halt cancels the running jobs and stops the sandboxes of a worker that is in
// Run, keeping their files. It starts no job afterwards; the caller ends Run.
func (w *Worker) Halt(ctx context.Context) error {
	w.halt.Do(func() { close(w.halting) })
	return w.room.awaitEmpty(ctx)
}

// StopSandboxes stops every sandbox of this node, and keeps their files. It is
// for a worker that is not in Run; one that is has Halt.
func (w *Worker) StopSandboxes(ctx context.Context) error {
	var all []providers.Provider
	var errs []error
	former := w.factories()
	for _, p := range w.profiles {
		all = append(all, p.provider)
		delete(former, p.config.Type)
	}
	for providerType, factory := range former { // one that an earlier configuration used has left its state
		settings := w.settings(providerType)
		if state, _ := os.ReadDir(settings.StateDir); len(state) == 0 {
			continue
		}
		if provider, err := factory(ctx, settings); err != nil {
			errs = append(errs, fmt.Errorf("the %s provider: %w", providerType, err))
		} else {
			all = append(all, provider)
		}
	}

	for _, provider := range all {
		listings, err := provider.List(ctx)
		errs = append(errs, err)
		for _, sandbox := range listings {
			if sandbox.Running {
				errs = append(errs, provider.Stop(ctx, sandbox.Handle))
			}
		}
	}
	return errors.Join(errs...)
}
