package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// shownCommandRunes keeps the table readable. The JSON has more.
const shownCommandRunes = 40

type jobsCommand struct {
	whoseFlags
	jsonFlag
}

func (c *jobsCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	jobs, err := fleet.Jobs().List(ctx, operator.Whose(c.whoseFlags))
	if err != nil {
		return err
	}
	table := [][]string{{"TENANT", "AGENT", "SESSION", "STATE", "SINCE", "NODE", "OPERATION", "COMMAND", "TASK"}}
	for _, j := range jobs {
		command := []rune(j.Command)
		table = append(table, []string{
			j.Tenant, j.Agent, j.Session, j.State, local(j.Since), cmp.Or(j.Node, "-"), string(j.Op),
			strconv.Quote(string(command[:min(len(command), shownCommandRunes)])), j.Task,
		})
	}
	return c.print(jobs, table)
}

type cancelCommand struct {
	Task string `arg:"" help:"As 'yardctl jobs' or a result gives it."`
}

func (c *cancelCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	status, err := fleet.Jobs().Cancel(ctx, c.Task)
	switch {
	case err != nil:
		return err
	case status == wire.StatusCancelled:
		fmt.Println(status)
	default:
		fmt.Println("it has ended as", status)
	}
	return nil
}
