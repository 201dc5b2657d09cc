package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandyard-project/sandyard/internal/operator"
)

type mendSessionsCommand struct {
	whoseFlags
	Force  bool `help:"Drop the records that no running worker can mend. Those sessions start over."`
	DryRun bool `help:"Only list them."`
	jsonFlag
}

func (c *mendSessionsCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	records, err := operator.RefusedRecords(ctx, fleet, operator.Whose(c.whoseFlags))
	if err != nil {
		return err
	}
	if !c.DryRun {
		err = operator.Mend(ctx, fleet, records, c.Force)
	}
	table, left := [][]string{{"TENANT", "AGENT", "SCOPE", "STATE"}}, 0
	for _, r := range records {
		table = append(table, []string{r.Tenant, r.Agent, r.Scope, r.State})
		if r.State == operator.Refused {
			left++
		}
	}
	if err := cmp.Or(err, c.print(records, table)); err != nil || c.DryRun || left == 0 {
		return err
	}
	return fmt.Errorf("no running worker knows the sandboxes of %d of them; start their nodes and run this again, or have them start over with --force", left)
}
