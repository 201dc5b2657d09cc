package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type approvalsCommand struct {
	All    bool   `help:"Also those that have been decided."`
	Tenant string `placeholder:"NAME" help:"Only this tenant's."`
	jsonFlag
}

func (c *approvalsCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	all, err := fleet.Approvals().Questions(ctx)
	if err != nil {
		return err
	}
	questions, table := []extension.Question{}, [][]string(nil)
	for _, q := range all {
		if (c.All || q.State == extension.Pending) && cmp.Or(c.Tenant, q.Tenant) == q.Tenant {
			questions, table = append(questions, q), append(append(table, prompt(q)...), nil)
		}
	}
	if len(questions) == 0 && !c.JSON {
		say("nothing waits for approval")
	}
	return c.print(questions, table)
}

// prompt quotes all that an agent wrote, in ASCII, so that none of it can pass for ours.
func prompt(q extension.Question) [][]string {
	builder, asks := q.Tenant+"/"+q.Agent, q.Asks
	if q.User != "" {
		builder += " for " + strconv.QuoteToASCII(q.User)
	}
	if asks == extension.Install {
		asks += ", which grants nothing; it will then ask for: " + cmp.Or(strings.Join(q.Requested, " "), "nothing")
	}
	return [][]string{
		{"id", q.ID + " (" + string(q.State) + ")"},
		{"asks", asks},
		{"name", q.Name},
		{"hash", q.Hash},
		{"size", display.Bytes(q.Size)},
		{"built by", fmt.Sprintf("%s at %s, as %+q in the session %+q", builder, local(q.Promoted.Time()), q.Path, q.Session)},
		{"it says", strconv.QuoteToASCII(q.Description)},
	}
}

type decision struct {
	ID string `arg:"" help:"As 'yardctl approvals' shows it."`
}

type approveCommand struct {
	decision
	Yes bool `short:"y" help:"Do not ask, even on a terminal."`
}

type (
	rejectCommand         struct{ decision }
	revokeApprovalCommand struct{ decision }
)

func (c *approveCommand) Run(fleet *operator.Fleet) error {
	return c.decide(fleet, audit.OpApprove, !c.Yes && term.IsTerminal(int(os.Stdin.Fd())))
}

func (c *rejectCommand) Run(fleet *operator.Fleet) error {
	return c.decide(fleet, audit.OpReject, false)
}

func (c *revokeApprovalCommand) Run(fleet *operator.Fleet) error {
	return c.decide(fleet, audit.OpRevoke, false)
}

func (d decision) decide(fleet *operator.Fleet, op wire.Op, confirm bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	q, err := fleet.Approvals().Question(ctx, d.ID)
	if err != nil {
		return err
	}
	if op == audit.OpReject && q.State == extension.Approved {
		op = audit.OpRevoke
	}
	if err := display.Table(os.Stdout, prompt(q)); err != nil {
		return err
	}
	if confirm {
		fmt.Print("Approve? [y/N] ")
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
			return errors.New("nothing was approved")
		}
	}
	ctx, cancel = context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	if err := fleet.Approvals().Decide(ctx, q, op); err != nil {
		return err
	}
	fmt.Println(strings.TrimSuffix(string(op), "e")+"ed:", q.Asks)
	return nil
}
