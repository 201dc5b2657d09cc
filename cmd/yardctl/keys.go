package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type keysCommands struct {
	Add    addKeyCommand   `cmd:"" help:"Write the credentials of a new key, for a new or existing agent." example:"keys add --tenant acme --agent reviewer --out reviewer.creds"`
	List   listKeysCommand `cmd:"" help:"List agents' keys." example:"keys list --tenant acme"`
	Rotate rotateCommand   `cmd:"" help:"Replace an agent's key, and keep its sessions." example:"keys rotate --tenant acme --agent coder --out coder.creds"`
	Revoke revokeCommand   `cmd:"" help:"End a key: its waiting work, its jobs and its connections." example:"keys revoke --tenant acme --agent coder"`
}

type outFlag struct {
	Out string `required:"" placeholder:"FILE" help:"Where to write the credentials."`
}

type addKeyCommand struct {
	Tenant      string   `required:"" placeholder:"NAME"`
	Agent       string   `required:"" placeholder:"NAME"`
	Profile     []string `placeholder:"NAME" help:"A profile that it may use; may be repeated. Default: all."`
	ActForUsers bool     `help:"Let it name the end user that it acts for."`
	outFlag
}

func (c *addKeyCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	key, err := fleet.AddKey(ctx, wire.KeyRecord{Tenant: c.Tenant, Name: c.Agent, Profiles: c.Profile, ActForUsers: c.ActForUsers}, c.Out)
	if err == nil {
		fmt.Println("added", key)
	}
	return err
}

type listKeysCommand struct {
	whoseFlags
	jsonFlag
}

type keyRow struct {
	Key         string    `json:"key"`
	Tenant      string    `json:"tenant"`
	Agent       string    `json:"agent"`
	Profiles    []string  `json:"profiles,omitempty"`
	ActForUsers bool      `json:"act_for_users"`
	Revoked     bool      `json:"revoked"`
	Changed     time.Time `json:"changed"`
}

func (c *listKeysCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	keys, err := fleet.Keys(ctx, operator.Whose(c.whoseFlags))
	if err != nil {
		return err
	}
	rows, table := []keyRow{}, [][]string{{"KEY", "TENANT", "AGENT", "PROFILES", "FOR USERS", "STATE", "SINCE"}}
	for _, k := range keys {
		state := "active"
		if k.Revoked {
			state = "revoked"
		}
		rows = append(rows, keyRow{k.Key.String(), k.Tenant, k.Name, k.Profiles, k.ActForUsers, k.Revoked, k.Changed.UTC()})
		table = append(table, []string{
			k.Key.String()[:16], k.Tenant, k.Name, cmp.Or(strings.Join(k.Profiles, ","), "all"), strconv.FormatBool(k.ActForUsers), state, local(k.Changed),
		})
	}
	return c.print(rows, table)
}

// keyFlags name one key, or all of one agent's.
type keyFlags struct {
	whoseFlags
	Key string `placeholder:"HEX" help:"One key, or enough of its start. Default: all of the agent's."`
}

type rotateCommand struct {
	keyFlags
	outFlag
	KeepOld bool `help:"Leave the old key working, so that its jobs can finish; revoke it later."`
}

func (c *rotateCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	old, err := fleet.OneAgentsKeys(ctx, operator.Whose(c.whoseFlags), c.Key)
	if err != nil {
		return err
	}
	if old = slices.DeleteFunc(old, func(k queue.Key) bool { return k.Revoked }); len(old) == 0 {
		return errors.New("there is no active key to rotate; `yardctl keys add` gives the agent a new one, and its sessions back")
	}
	key, err := fleet.Rotate(ctx, old, c.Out)
	if err != nil {
		return err
	}
	fmt.Println("added", key)
	if c.KeepOld {
		return nil
	}
	return revoke(ctx, fleet, old)
}

type revokeCommand struct{ keyFlags }

func (c *revokeCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	keys, err := fleet.OneAgentsKeys(ctx, operator.Whose(c.whoseFlags), c.Key)
	if err != nil {
		return err
	}
	return revoke(ctx, fleet, keys)
}

func revoke(ctx context.Context, fleet *operator.Fleet, keys []queue.Key) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	if err := fleet.Revoke(ctx, keys); err != nil {
		return err
	}
	for _, k := range keys {
		fmt.Println("revoked", k.Key)
	}
	return nil
}
