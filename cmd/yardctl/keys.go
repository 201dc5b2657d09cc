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
	Rotate rotateCommand   `cmd:"" help:"Replace an agent's key, and keep its sessions and its accepted work." example:"keys rotate --tenant acme --agent coder --out coder.creds"`
	Retire retireCommand   `cmd:"" help:"Shut an agent's older keys out, and let their accepted work finish." example:"keys retire --tenant acme --agent coder"`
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
	Expires     life     `placeholder:"90d" help:"End the key after this long. Default: never."`
	outFlag
}

func (c *addKeyCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	key, err := fleet.Keys().Add(ctx, wire.KeyRecord{Tenant: c.Tenant, Name: c.Agent, Profiles: c.Profile, ActForUsers: c.ActForUsers}, time.Duration(c.Expires), c.Out)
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
	State       string    `json:"state"`
	Expires     time.Time `json:"expires,omitzero"`
}

func stateOf(k queue.Key) string {
	switch {
	case k.Revoked:
		return "revoked"
	case k.Retired:
		return "retired"
	case k.ExpiredAt(time.Now()):
		return "expired"
	}
	return "active"
}

func (c *listKeysCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	keys, err := fleet.Keys().List(ctx, operator.Whose(c.whoseFlags))
	if err != nil {
		return err
	}
	rows, table := []keyRow{}, [][]string{{"KEY", "TENANT", "AGENT", "PROFILES", "FOR USERS", "STATE", "SINCE", "EXPIRES"}}
	for _, k := range keys {
		row := keyRow{k.Key.String(), k.Tenant, k.Name, k.Profiles, k.ActForUsers, k.Revoked, k.Changed.UTC(), stateOf(k), time.Time{}}
		since, expires := k.Changed, "never"
		if k.Expires != 0 {
			row.Expires, expires = k.Expires.Time().UTC(), local(k.Expires.Time())
		}
		if row.State == "expired" {
			since = row.Expires
		}
		rows = append(rows, row)
		table = append(table, []string{
			k.Key.String()[:16], k.Tenant, k.Name, cmp.Or(strings.Join(k.Profiles, ","), "all"), strconv.FormatBool(k.ActForUsers), row.State, local(since), expires,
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
	Expires *life `placeholder:"90d" help:"End the new key after this long, or never. Default: as long as the old one lasted."`
	KeepOld bool  `help:"Leave the old key working while the new file travels; 'keys retire' ends it."`
}

func (c *rotateCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	old, err := fleet.Keys().OfOneAgent(ctx, operator.Whose(c.whoseFlags), c.Key)
	if err != nil {
		return err
	}
	if old = slices.DeleteFunc(old, func(k queue.Key) bool { return k.TakenBack() }); len(old) == 0 {
		return errors.New("there is no active key to rotate; `yardctl keys add` gives the agent a new one, and its sessions back")
	}
	key, err := operator.Rotate(ctx, fleet, old, (*time.Duration)(c.Expires), c.Out)
	if err != nil {
		return err
	}
	fmt.Println("added", key)
	if !c.KeepOld {
		return retire(ctx, fleet, old)
	}
	say("the old key still works; once the agent has the new file, run " + retireLine(old))
	return nil
}

// retireLine is the command that retires some of an agent's keys.
func retireLine(keys []queue.Key) string {
	if len(keys) == 1 {
		return fmt.Sprintf("`yardctl keys retire --key %.16s`", keys[0].Key)
	}
	return fmt.Sprintf("`yardctl keys retire --tenant %s --agent %s`", keys[0].Tenant, keys[0].Name)
}

type retireCommand struct {
	whoseFlags
	Key string `placeholder:"HEX" help:"One key, or enough of its start. Default: all of the agent's but the newest."`
}

func (c *retireCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	keys, err := fleet.Keys().OfOneAgent(ctx, operator.Whose(c.whoseFlags), c.Key)
	switch {
	case err != nil:
	case c.Key == "":
		keys, err = operator.Replaced(keys)
	case keys[0].Revoked:
		err = errors.New("the key is revoked already")
	}
	if err != nil {
		return err
	}
	return retire(ctx, fleet, keys)
}

func retire(ctx context.Context, fleet *operator.Fleet, keys []queue.Key) error {
	if err := operator.Retire(ctx, fleet, keys); err != nil {
		return fmt.Errorf("the old key is not retired in full, which %s does: %w", retireLine(keys), err)
	}
	for _, k := range keys {
		fmt.Println("retired", k.Key)
	}
	return nil
}

type revokeCommand struct{ keyFlags }

func (c *revokeCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	keys, err := fleet.Keys().OfOneAgent(ctx, operator.Whose(c.whoseFlags), c.Key)
	if err != nil {
		return err
	}
	if err := fleet.Keys().Revoke(ctx, keys); err != nil {
		return err
	}
	for _, k := range keys {
		fmt.Println("revoked", k.Key)
	}
	return nil
}
