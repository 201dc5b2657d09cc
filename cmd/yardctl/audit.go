package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type auditCommand struct {
	whoseFlags
	Since  moment `placeholder:"TIME" help:"From then on: 24h, yesterday, 2026-03-01, 2026-03-01T09:00:00Z."`
	Until  moment `placeholder:"TIME" help:"Before then."`
	Follow bool   `help:"Go on with new records."`
	JSON   bool   `help:"Print JSON Lines."`
}

func (c *auditCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	search := operator.Search{Whose: operator.Whose(c.whoseFlags), Since: c.Since.at, Until: c.Until.at, Follow: c.Follow}
	return operator.Audit(context.WithoutCancel(ctx), fleet, search, func(r *audit.Record, line []byte) {
		if c.JSON {
			_, _ = display.JSON(os.Stdout).Write(line) // a closed pipe ends the program
		} else {
			fmt.Println(display.Text(describe(r)))
		}
	})
}

func describe(r *audit.Record) string {
	who, outcome := r.Tenant+"/"+r.Agent, string(r.Status)
	if r.User != "" {
		who += " for " + r.User
	}
	if r.ByOperator {
		who += " by " + cmp.Or(r.Operator, "an operator")
	}
	if r.Error != "" {
		outcome += " " + string(r.Error)
	} else if r.Status == wire.StatusCompleted {
		outcome = fmt.Sprintf("exit %d", r.ExitCode)
	}
	where := strings.TrimSuffix(r.Profile+"/"+cmp.Or(r.Session, r.SessionDigest), "/")
	what := cmp.Or(r.Command, r.Reason, "request "+r.Request[:min(len(r.Request), 16)])
	return strings.Join([]string{local(r.Time), who, cmp.Or(where, "-"), cmp.Or(strings.TrimSpace(string(r.Op)+" "+r.Extension), "-"), outcome, what}, "  ")
}
