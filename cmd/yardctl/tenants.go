package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
)

type tenantsCommands struct {
	Add    addTenantCommand    `cmd:"" help:"Add a tenant, which is a NATS account of its own." example:"tenants add globex --running 20"`
	Set    setTenantCommand    `cmd:"" help:"Change the quotas that are named." example:"tenants set globex --stored 16GiB"`
	Purge  purgeCommand        `cmd:"" help:"Remove a tenant's old results, whichever session they were of." example:"tenants purge globex --older-than 2d"`
	Mend   mendTenantCommand   `cmd:"" help:"List the records of a tenant's snapshots that do not verify, or give them up." example:"tenants mend globex --force"`
	Remove removeTenantCommand `cmd:"" help:"Revoke a tenant's keys, destroy its sessions, and delete its results, snapshots and extensions." example:"tenants remove globex"`
	List   listTenantsCommand  `cmd:"" help:"List the tenants and their quotas." example:"tenants list"`
}

type tenantFlags struct {
	Name       string  `arg:""`
	Waiting    *uint32 `placeholder:"N" aliases:"max-waiting" help:"Jobs that may wait; more are refused. At first 10000. For each quota, 0 is no limit."`
	Running    *uint32 `placeholder:"N" aliases:"max-running" help:"Jobs that may run at once; more wait."`
	Background *uint32 `placeholder:"N" help:"Background jobs that may run at once; more are refused."`
	Sandboxes  *uint32 `placeholder:"N" aliases:"max-sandboxes" help:"Sessions that may have a sandbox, awake or not."`
	Stored     *size   `placeholder:"4GiB" aliases:"stored-bytes,max-stored-bytes" help:"Stored requests, results and snapshots. At first 4GiB."`
}

func (f *tenantFlags) over(q queue.Quotas) queue.Tenant {
	for quota, flag := range map[*int]*uint32{&q.Waiting: f.Waiting, &q.Running: f.Running, &q.Background: f.Background, &q.Sandboxes: f.Sandboxes} {
		if flag != nil {
			*quota = int(*flag)
		}
	}
	if f.Stored != nil {
		q.StoredBytes = int64(*f.Stored)
	}
	return queue.Tenant{Name: f.Name, Quotas: q}
}

type addTenantCommand struct{ tenantFlags }

func (c *addTenantCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	return fleet.Tenants().Add(ctx, c.over(operator.DefaultQuotas))
}

type setTenantCommand struct{ tenantFlags }

func (c *setTenantCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	tenant, err := fleet.Tenants().Get(ctx, c.Name)
	if err != nil {
		return err
	}
	return fleet.Tenants().Set(ctx, c.over(tenant.Quotas))
}

type purgeCommand struct {
	Name      string `arg:""`
	OlderThan age    `required:"" placeholder:"25h" help:"At least 25h."`
}

func (c *purgeCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	return fleet.Tenants().PurgeResults(ctx, c.Name, time.Duration(c.OlderThan))
}

type mendTenantCommand struct {
	Name  string `arg:""`
	Force bool   `help:"Delete those records. Their snapshots are lost, with the sessions that have yet to start from them."`
}

func (c *mendTenantCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	keys, err := fleet.Snapshots().Refused(ctx, c.Name, c.Force)
	for _, key := range keys {
		fmt.Printf("%.200q\n", key)
	}
	if err == nil && len(keys) > 0 && !c.Force {
		return errors.New("these records do not verify, so none of the tenant's layers is collected; restore a back-up that has them, or give them up with --force")
	}
	return err
}

type removeTenantCommand struct {
	Name string `arg:""`
}

func (c *removeTenantCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	sessions, err := operator.RemoveTenant(ctx, fleet, c.Name)
	if err == nil {
		fmt.Printf("removed %s, and its %d sessions\n", c.Name, sessions)
	}
	return err
}

type listTenantsCommand struct{ jsonFlag }

func (c *listTenantsCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	tenants, err := fleet.Tenants().List(ctx)
	if err != nil {
		return err
	}
	table := [][]string{{"TENANT", "WAITING", "RUNNING", "SANDBOXES", "STORED", "BACKGROUND"}}
	for _, t := range tenants {
		q := t.Quotas
		table = append(table, []string{
			t.Name, limit(q.Waiting, strconv.Itoa), limit(q.Running, strconv.Itoa), limit(q.Sandboxes, strconv.Itoa), limit(q.StoredBytes, display.Bytes),
			limit(q.Background, strconv.Itoa),
		})
	}
	return c.print(append([]queue.Tenant{}, tenants...), table)
}

func limit[N int | int64](quota N, format func(N) string) string {
	if quota == 0 {
		return "-"
	}
	return format(quota)
}
