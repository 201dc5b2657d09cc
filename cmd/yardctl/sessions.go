package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type sessionsCommands struct {
	List    listSessionsCommand    `cmd:"" default:"withargs" help:"List the sessions that have a sandbox." example:"sessions list --tenant acme"`
	Destroy destroySessionsCommand `cmd:"" help:"Remove sessions' sandboxes and files." example:"sessions destroy --idle-for 30d --dry-run"`
	Mend    mendSessionsCommand    `cmd:"" help:"Have the workers write again the sessions' records that do not verify." example:"sessions mend --dry-run"`
}

type selectionFlags struct {
	whoseFlags
	Profile string `placeholder:"NAME" help:"Only this profile's."`
	Session string `placeholder:"NAME" help:"Only those of this name."`
	User    string `placeholder:"NAME" help:"Only this end user's."`
	Node    string `placeholder:"NODE" help:"Only those on this node."`
	IdleFor age    `placeholder:"30d" help:"Only those unused for this long."`
	DryRun  bool   `help:"Only list them."`
	jsonFlag
}

func (f *selectionFlags) selection() operator.Selection {
	return operator.Selection{
		Whose: operator.Whose(f.whoseFlags), Profile: f.Profile, Session: f.Session, User: f.User, Node: f.Node, IdleFor: time.Duration(f.IdleFor),
	}
}

func (f *selectionFlags) printSessions(sessions []operator.Session) error {
	table := [][]string{{"TENANT", "AGENT", "USER", "PROFILE", "SESSION", "STATE", "NODE", "LAST USED"}}
	for _, s := range sessions {
		state := "stopped"
		if s.Awake {
			state = "awake"
		} else if s.NodeDown {
			state = "unreachable"
		}
		table = append(table, []string{s.Tenant, s.Agent, cmp.Or(s.User, "-"), s.Profile, cmp.Or(s.Session, "-"), state, cmp.Or(s.Node, "-"), local(s.LastUsed)})
	}
	return f.print(sessions, table)
}

type listSessionsCommand struct{ selectionFlags }

func (c *listSessionsCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	sessions, err := fleet.Sessions().List(ctx, c.selection())
	if err != nil {
		return err
	}
	return c.printSessions(sessions)
}

type destroySessionsCommand struct {
	selectionFlags
	All   bool `help:"Go ahead although nothing narrows the choice."`
	Purge bool `help:"Remove their stored requests and results too."`
	Force bool `help:"Give up those whose node is gone."`
}

func (c *destroySessionsCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	if c.selection() == (operator.Selection{}) && !c.All && !c.DryRun {
		return errors.New("that would destroy every session of the fleet; narrow it with --tenant or --idle-for, or say --all")
	}
	sessions, err := fleet.Sessions().List(ctx, c.selection())
	if err != nil {
		return err
	}
	if name := c.selection().Session; name != "" && len(sessions) == 0 && c.selection().IdleFor == 0 && !c.DryRun {
		return wire.Errorf(wire.CodeNotFound, "no session named %q has a sandbox; `yardctl sessions list` shows those that do", name)
	}
	if c.DryRun {
		say(fmt.Sprintf("would destroy %d sessions", len(sessions)))
		return c.printSessions(sessions)
	}
	failures, err := fleet.Sessions().Destroy(context.WithoutCancel(ctx), sessions, c.Purge, c.Force)
	if err != nil {
		return err
	}
	destroyed := []operator.Session{}
	for i, s := range sessions {
		if failures[i] == nil {
			destroyed = append(destroyed, s)
		} else {
			say(fmt.Sprintf("%s/%s, session %q: %v", s.Tenant, s.Agent, s.Session, failures[i]))
		}
	}
	if err := c.printSessions(destroyed); err != nil || len(destroyed) < len(sessions) {
		return cmp.Or(err, fmt.Errorf("destroyed only %d of %d sessions", len(destroyed), len(sessions)))
	}
	say(fmt.Sprintf("destroyed %d sessions", len(destroyed)))
	return nil
}
