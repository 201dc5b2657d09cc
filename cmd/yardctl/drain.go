package main

import (
	"context"
	"fmt"
	"os"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/operator"
)

type drainCommand struct {
	Node string `arg:"" help:"As 'yardctl status' names it."`
	Stay bool   `help:"Leave its local and Docker sessions where they are, and go on serving them."`
}

func (c *drainCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	if c.Stay {
		return operator.Drain(ctx, fleet, c.Node, true)
	}
	// No time limit fits, since a move waits for its session's running job.
	unmoved, err := operator.Move(context.WithoutCancel(ctx), fleet, c.Node, func(left int) { say(fmt.Sprintf("sessions yet to move: %d", left)) })
	if err != nil {
		return err
	}
	if len(unmoved) == 0 {
		say(c.Node + " holds no session")
		return nil
	}
	table := [][]string{{"TENANT", "AGENT", "USER", "PROFILE", "SESSION", "WHY IT STAYS"}}
	for _, s := range unmoved {
		table = append(table, []string{s.Tenant, s.Agent, s.User, s.Profile, s.Session.Session, s.Why})
	}
	if err := display.Table(os.Stdout, table); err != nil {
		return err
	}
	return fmt.Errorf("%s is drained, but %d of its sessions could not move, and stay there with their files; drain it again to try again", c.Node, len(unmoved))
}

type undrainCommand struct {
	Node string `arg:"" help:"As 'yardctl status' names it."`
}

func (c *undrainCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	return operator.Drain(ctx, fleet, c.Node, false)
}
