package main

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/operator"
)

type repointCommand struct {
	File []string `arg:"" help:"Credentials of agents, workers or operators."`
}

func (c *repointCommand) Run(ctx context.Context, all *commands) error {
	fleet, err := operator.Dial(ctx, all.Creds, say) // which shows that the URLs work
	if err != nil {
		return err
	}
	defer fleet.Close()
	return operator.Repoint(fleet, c.File)
}
