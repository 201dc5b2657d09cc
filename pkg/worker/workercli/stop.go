package workercli

import (
	"context"
	"fmt"
	"os"

	"github.com/sandyard-project/sandyard/internal/localfleet"
	"github.com/sandyard-project/sandyard/internal/statedir"
)

type stopCommand struct{}

func (stopCommand) Run(p program) error {
	home, err := statedir.Home("")
	if err != nil {
		return err
	}
	fleet := localfleet.Fleet{Home: home}
	was, err := fleet.Stop(context.Background(), func(ctx context.Context) error { return p.stopLeftovers(ctx, fleet) })
	switch {
	case err != nil:
		return err
	case was:
		fmt.Fprintln(os.Stderr, "stopped the local fleet; its sandboxes' files are kept")
	default:
		fmt.Fprintln(os.Stderr, "the local fleet is not running")
	}
	return nil
}

// stopLeftovers stops the sandboxes that outlived a worker that was killed.
func (p program) stopLeftovers(ctx context.Context, fleet localfleet.Fleet) error {
	last := fleet.LastStatus()
	if last.Address == "" { // it has never run
		return nil
	}
	w, _, err := p.load(ctx, last.Config.Path, devOptions(fleet))
	if err != nil { // the file has been broken or removed since
		if w, _, _ = p.load(ctx, "", devOptions(fleet)); w == nil {
			return fmt.Errorf("look for sandboxes that are still running: %w", err)
		}
	}
	return w.StopSandboxes(ctx)
}
