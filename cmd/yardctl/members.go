package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type workersCommands struct {
	Add    addWorkerCommand    `cmd:"" help:"Write the credentials of one worker, or of one pool." example:"workers add gpu --root-secret fleet/root.secret --out gpu.creds"`
	List   listWorkersCommand  `cmd:"" help:"List the workers' keys, and the nodes that use each." example:"workers list"`
	Revoke revokeWorkerCommand `cmd:"" help:"Shut a key out, and refuse all that it signs from now on." example:"workers revoke gpu"`
}

type operatorsCommands struct {
	Add    addOperatorCommand    `cmd:"" help:"Write the credentials of a further operator." example:"operators add alice --root-secret fleet/root.secret --out alice.creds"`
	List   listOperatorsCommand  `cmd:"" help:"List the operators' keys." example:"operators list"`
	Revoke revokeOperatorCommand `cmd:"" help:"Shut another operator out, and list what they signed." example:"operators revoke alice --root-secret fleet/root.secret"`
}

type rootSecretFlag struct {
	RootSecret string `required:"" placeholder:"FILE" help:"The fleet's root.secret."`
}

type addMemberFlags struct {
	Name string `arg:"" help:"A name that no live key has."`
	rootSecretFlag
	outFlag
}

func (c addMemberFlags) add(ctx context.Context, fleet *operator.Fleet, role wire.Role) error {
	root, err := fleet.Members().Root(c.RootSecret)
	if err != nil {
		return err
	}
	ctx, cancel := unhurried(ctx)
	defer cancel()
	key, err := fleet.Members().Add(ctx, root, wire.KeyRecord{Role: role, Name: c.Name}, c.Out)
	if err == nil {
		fmt.Println("added", key)
	}
	return err
}

type addWorkerCommand struct{ addMemberFlags }

func (c *addWorkerCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	return c.add(ctx, fleet, wire.RoleWorker)
}

type addOperatorCommand struct {
	addMemberFlags
	ReadOnly bool `help:"Let it see the fleet, and change nothing."`
}

func (c *addOperatorCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	if c.ReadOnly {
		return c.add(ctx, fleet, wire.RoleReader)
	}
	return c.add(ctx, fleet, wire.RoleOperator)
}

type memberRow struct {
	Name    string    `json:"name"`
	Key     string    `json:"key"`
	Revoked bool      `json:"revoked"`
	Changed time.Time `json:"changed"`
}

// describeMember returns a key's row, and its cells under NAME, KEY, STATE and SINCE.
func describeMember(m operator.Member) (memberRow, []string) {
	row, state := memberRow{m.Name, m.Key.Key.String(), m.Revoked, m.Changed.UTC()}, "active"
	if m.Revoked {
		state = "revoked"
	}
	return row, []string{m.Name, row.Key[:16], state, local(m.Changed)}
}

type listWorkersCommand struct{ jsonFlag }

type workerKeyRow struct {
	memberRow
	Nodes   []string `json:"nodes"`
	Exposed bool     `json:"exposed"`
}

func (c *listWorkersCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	members, err := fleet.Members().List(ctx, wire.RoleWorker)
	if err != nil {
		return err
	}
	rows, table := []workerKeyRow{}, [][]string{{"NAME", "KEY", "STATE", "SINCE", "NODES", "SECRET"}}
	for _, m := range members {
		if m.NeverLive() {
			continue
		}
		row, cells := describeMember(m)
		rows = append(rows, workerKeyRow{row, append([]string{}, m.Nodes...), m.Exposed})
		secret := "current"
		if m.Exposed {
			secret = "exposed"
		}
		table = append(table, append(cells, cmp.Or(strings.Join(m.Nodes, ","), "none"), secret))
	}
	return c.print(rows, table)
}

type listOperatorsCommand struct{ jsonFlag }

type operatorRow struct {
	memberRow
	ReadOnly bool `json:"read_only"`
}

func (c *listOperatorsCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	members, err := fleet.Members().List(ctx, wire.RoleOperator, wire.RoleReader)
	if err != nil {
		return err
	}
	rows, table := []operatorRow{}, [][]string{{"NAME", "KEY", "STATE", "SINCE", "ACCESS"}}
	for _, m := range members {
		row, cells := describeMember(m)
		access := "full"
		if m.Role == wire.RoleReader {
			access = "read-only"
		}
		rows, table = append(rows, operatorRow{row, m.Role == wire.RoleReader}), append(table, append(cells, access))
	}
	return c.print(rows, table)
}
