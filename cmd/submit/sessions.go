package main

import (
	"context"
	"fmt"
	"os"
	"time"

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
	return a.do(client.Destroy(client.DestroyOptions{Purge: c.Purge, Force: c.Force}),
		func() (client.Options, error) { return c.optionsFor(c.Name) })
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

type sessionRow struct {
	Session  string    `json:"session"`
	Profile  string    `json:"profile"`
	User     string    `json:"user,omitempty"`
	State    string    `json:"state"`
	Node     string    `json:"node,omitempty"`
	Created  time.Time `json:"created"`
	LastUsed time.Time `json:"last_used"`
}

func (c *sessionsCommand) Run(a *app, fleet *client.Client) error {
	sessions, err := fleet.Sessions(context.Background(), c.Profile, c.User)
	if err != nil {
		return err
	}
	rows, table := []sessionRow{}, [][]string{{"SESSION", "PROFILE", "STATE", "LAST USED"}}
	for _, s := range sessions {
		row := sessionRow{s.Session, s.Profile, s.User, "stopped", s.Node, s.Created.Time().UTC(), s.LastUsed.Time().UTC()}
		if s.Awake {
			row.State = "awake"
		}
		name := s.Session
		if name == "" {
			name = fmt.Sprintf("(%s)", wire.PerRuntime)
		}
		rows, table = append(rows, row), append(table, []string{name, s.Profile, row.State, row.LastUsed.Local().Format(time.DateTime)})
	}
	if a.json {
		return printJSON(rows)
	}
	return display.Table(os.Stdout, table)
}
