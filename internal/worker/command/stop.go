package command

import (
	"context"
	"fmt"
	"os"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
)

type stopCommand struct{}

func (stopCommand) Run(p program) error {
	home, err := statedir.Home("")
	if err != nil {
		return err
	}
	was, err := localfleet.StopAll(context.Background(), home, p.stopLeftovers)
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
	w, _, err := p.load(ctx, fleet.LastStatus().Config.Path, devOptions(fleet))
	if err != nil { // the file has been broken or removed since
		if w, _, _ = p.load(ctx, "", devOptions(fleet)); w == nil {
			return fmt.Errorf("look for sandboxes that are still running: %w", err)
		}
	}
	return w.StopSandboxes(ctx)
}
