package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
)

type retentionCommand struct {
	Audit   age  `placeholder:"30d" help:"Keep audit records for this long."`
	Results age  `placeholder:"7d" help:"Keep results for this long, at least 25h."`
	Yes     bool `help:"Shorten a retention, and delete what is older."`
	jsonFlag
}

func (c *retentionCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	keep := queue.Retention{Audit: time.Duration(c.Audit), Results: time.Duration(c.Results)}
	ctx = context.WithoutCancel(ctx) // counting reads all that would be deleted
	losses, err := operator.RetentionLosses(ctx, fleet, keep)
	if err != nil {
		return err
	}
	out := os.Stdout
	if c.JSON {
		out = os.Stderr
	}
	for _, loss := range losses {
		fmt.Fprintln(out, loss)
	}
	if len(losses) > 0 && !c.Yes {
		return errors.New("nothing was changed; add --yes to shorten the retention")
	}

	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	if keep, err = operator.SetRetention(ctx, fleet, keep); err != nil {
		return err
	}
	audit, results := keptFor(keep.Audit), keptFor(keep.Results)
	return c.print(map[string]string{"audit": audit, "results": results}, [][]string{{"WHAT", "KEPT FOR"}, {"audit", audit}, {"results", results}})
}

func keptFor(age time.Duration) string {
	if age == 0 {
		return "ever"
	}
	return duration.FormatAge(age)
}
