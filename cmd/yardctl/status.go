package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type statusCommand struct {
	Check       bool `help:"Exit with 1 if there is a problem."`
	CheckAgents bool `help:"Exit with 1 if agents cannot be upgraded to this build yet."`
	jsonFlag
}

func (c *statusCommand) Run(ctx context.Context, fleet *operator.Fleet) error {
	s, err := operator.Survey(ctx, fleet)
	if err != nil {
		return err
	}
	if c.JSON {
		err = c.print(s, nil)
	} else {
		err = printStatus(s)
	}
	if err == nil && (c.Check && len(s.Problems) > 0 || c.CheckAgents && !s.AgentsCanUpgrade) {
		return errors.New("the check failed")
	}
	return err
}

func printStatus(s *operator.Status) error {
	n := strconv.Itoa
	workers := [][]string{{"NODE", "STATE", "VERSION", "PROTOCOL", "RUNNING", "WAITING", "AWAKE", "SESSIONS", "PROFILES"}}
	for _, w := range s.Workers {
		workers = append(workers, []string{
			w.Node, w.State, w.Version, n(w.Protocol), n(w.Running), n(w.Waiting), n(w.Awake), n(w.Sessions), strings.Join(w.Profiles, ","),
		})
	}
	tenants := [][]string{{"TENANT", "RUNNING", "WAITING", "UNANSWERED", "SANDBOXES", "STORED"}}
	for _, t := range s.Tenants {
		q := t.Quotas
		tenants = append(tenants, []string{
			t.Name, of(t.Running, q.Running, n), of(t.Waiting, q.Waiting, n), n(t.Unanswered), of(t.Sandboxes, q.Sandboxes, n), of(t.StoredBytes, q.StoredBytes, display.Bytes),
		})
	}
	servers := [][]string{{"SERVER", "STORED"}}
	for _, disk := range s.Servers {
		servers = append(servers, []string{disk.Server, of(disk.Used, disk.Size, display.Bytes)})
	}
	for _, table := range [][][]string{workers, tenants, servers} {
		if err := display.Table(os.Stdout, append(table, nil)); err != nil {
			return err
		}
	}
	if len(s.Exposed) > 0 {
		fmt.Printf("Note: a revoked key knew the secret that %s still use. If its file may have leaked, give each a new one from `yardctl workers add`.\n",
			display.Text(strings.Join(s.Exposed, ", ")))
	}
	if len(s.Tenants) > 1 {
		fmt.Printf("The first tenant is %s.\n", display.Text(s.FirstTenant))
	}
	if s.AgentsCanUpgrade {
		fmt.Printf("Agents can be upgraded to this build: every worker serves protocol %d.\n", s.Protocol)
	}
	if len(s.Behind) > 0 {
		fmt.Printf("Note: do not upgrade agents to this build yet: they can use protocol %d, which %s cannot serve.\n",
			wire.NewestProtocol, display.Text(strings.Join(s.Behind, ", ")))
	}
	for _, step := range s.KeySteps {
		fmt.Println("To do:", display.Text(step))
	}
	for _, warning := range s.Expiring {
		fmt.Println("Warning:", display.Text(warning))
	}
	for _, problem := range s.Problems {
		fmt.Println("Problem:", display.Text(problem))
	}
	return nil
}

func of[N int | int64](used, quota N, format func(N) string) string {
	if quota == 0 {
		return format(used)
	}
	return format(used) + " of " + format(quota)
}
