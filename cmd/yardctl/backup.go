package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/operator"
)

// Neither command has a timeout as a whole, since each takes as long as the streams' size needs.

type backupCommand struct {
	Dir string `arg:"" help:"A new or empty folder."`
}

func (c *backupCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	done, err := operator.BackUp(context.WithoutCancel(ctx), fleet, c.Dir)
	if err != nil {
		return err
	}
	fmt.Printf("saved %s in %s\n", display.Bytes(done.Bytes), display.Text(c.Dir))
	if len(done.Lacks) > 0 {
		return fmt.Errorf("the back-up can be restored, but lacks these snapshots, which are damaged in the fleet: %s", strings.Join(done.Lacks, ", "))
	}
	return nil
}

type restoreCommand struct {
	Dir string `arg:"" help:"What 'yardctl backup' wrote."`
}

func (c *restoreCommand) Run(ctx context.Context, all *commands) error {
	fleet, err := operator.Dial(ctx, all.Creds, say)
	if err != nil {
		return err
	}
	defer fleet.Close()
	done, err := operator.Restore(context.WithoutCancel(ctx), fleet, c.Dir)
	for _, tenant := range done.Replaced {
		say("left out " + tenant + ", since that tenant has been removed, and a new one has its name")
	}
	if err == nil {
		fmt.Printf("restored %d tenants from the back-up of %s; %d requests had no result, and will not be started\n", done.Tenants, local(done.Taken), done.Unfinished)
	}
	return err
}
