package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type destroyCommand struct {
	Name string `arg:"" name:"session"`
	turnFlags
	Purge bool `help:"Remove its stored requests and results too."`
	Force bool `help:"Give it up although its node is gone."`
}

func (c *destroyCommand) Run(a *app) error {
	if c.Name == "" { // which the client would take for the default one
		return errors.New("the session's name is empty")
	}
	return a.do(client.Destroy(client.DestroyOptions{Purge: c.Purge, Force: c.Force}), c.optionsFor(c.Name))
}

type profilesCommand struct{ jsonFlag }

func (*profilesCommand) Run(a *app, fleet *client.Client) error {
	profiles, defaultProfile, err := fleet.Profiles(context.Background())
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(display.Summarise(profiles, defaultProfile))
	}
	return display.Profiles(os.Stdout, profiles, defaultProfile)
}

type sessionsCommand struct {
	scopeFlags
	jsonFlag
}

func (c *sessionsCommand) Run(a *app, fleet *client.Client) error {
	sessions, err := fleet.Sessions(context.Background(), c.Profile, c.User)
	if err != nil {
		return err
	}
	rows, table := []api.Session{}, [][]string{{"SESSION", "PROFILE", "STATE", "LAST USED"}}
	anyFrom := slices.ContainsFunc(sessions, func(s wire.SessionInfo) bool { return s.From != "" })
	if anyFrom {
		table[0] = append(table[0], "FROM")
	}
	for _, s := range sessions {
		row, name := api.SessionOf(s), cmp.Or(s.Session, "("+string(wire.PerRuntime)+")")
		cells := []string{name, s.Profile, row.State, row.LastUsed.Local().Format(time.DateTime)}
		if anyFrom {
			cells = append(cells, cmp.Or(row.From, "-"))
		}
		rows, table = append(rows, row), append(table, cells)
	}
	if a.json {
		return printJSON(rows)
	}
	return display.Table(os.Stdout, table)
}
