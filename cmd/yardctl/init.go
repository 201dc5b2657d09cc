package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/operator"
)

type initCommand struct {
	Dir     string   `arg:"" help:"A new or empty folder."`
	URL     []string `required:"" placeholder:"URL" help:"tls://HOST:PORT of a NATS server, or nats:// for no TLS. Give one, or three or more."`
	MoreURL []string `arg:"" optional:"" name:"url" help:"Further URLs, which need not repeat the flag."`

	Agent      []string `placeholder:"TENANT/AGENT" help:"An agent to start with. Default: default/agent."`
	Worker     []string `placeholder:"NAME" help:"A worker, or a pool, with a key of its own. Default: one pool, named default."`
	Operator   []string `placeholder:"NAME" default:"operator" help:"An operator to start with."`
	Route      []string `placeholder:"HOST:PORT" help:"Where each server meets its peers. Default: its URL's host, 2000 ports up."`
	TLSName    []string `name:"tls-name" placeholder:"HOST" help:"A further name or address for the servers' certificate."`
	Storage    size     `placeholder:"100GiB" help:"How much each server may store. Default: three quarters of its disk."`
	RootSecret string   `placeholder:"FILE" help:"Write new files for the fleet that has this root.secret."`
}

func (c *initCommand) Run() error {
	plan := operator.Plan{
		Servers:    operator.ServerPlan{URLs: append(c.URL, c.MoreURL...), Routes: c.Route, TLSNames: c.TLSName, Storage: int64(c.Storage)},
		RootSecret: c.RootSecret, Workers: c.Worker, Operators: c.Operator, Agents: c.Agent,
	}
	if len(plan.Agents) == 0 && plan.RootSecret == "" {
		plan.Agents = []string{"default/agent"}
	}
	if err := operator.Init(c.Dir, plan); err != nil {
		return err
	}
	if plan.Servers.Exposed() {
		say("warning: with nats:// URLs, requests and results cross the network unencrypted; tls:// ones need nothing more")
	}
	var rows [][]string
	add := func(name, use string) { rows = append(rows, []string{filepath.Join(c.Dir, name), use}) }
	for i, url := range plan.Servers.URLs {
		add(fmt.Sprintf("nats-%d", i), "for "+url+"; in that folder: nats-server -c nats.conf")
	}
	for _, folder := range plan.WorkerFolders() {
		add(folder, "for each worker's host; in that folder: worker run --config config.yaml")
	}
	for _, name := range plan.Agents {
		add("agents/"+name+".creds", "as $SANDYARD_CREDS, for submit")
	}
	for _, name := range plan.Operators {
		add("operators/"+name+".creds", "as $SANDYARD_CREDS, for yardctl")
	}
	add("root.secret", "all of these derive from it; keep it off the fleet's hosts")
	return display.Table(os.Stdout, rows)
}
