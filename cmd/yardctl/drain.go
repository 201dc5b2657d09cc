package main

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/operator"
)

type drainCommand struct {
	Node string `arg:"" help:"As 'yardctl status' names it."`
}

func (c *drainCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	return operator.Drain(ctx, fleet, c.Node, true)
}

type undrainCommand drainCommand

func (c *undrainCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	return operator.Drain(ctx, fleet, c.Node, false)
}
