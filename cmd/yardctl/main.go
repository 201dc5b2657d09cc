// Command yardctl sets up a Sandyard fleet, and looks after it.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sandyard-project/sandyard/internal/common/cli"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/operator"
)

// commandTimeout bounds a command that has no reason to take long.
const commandTimeout = 30 * time.Second

// longTimeout bounds one that reads a whole log or all keys, or waits for sandboxes.
const longTimeout = 10 * time.Minute

// unhurried replaces a command's timeout with the long one.
func unhurried(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.WithoutCancel(ctx), longTimeout, fmt.Errorf("the fleet did not finish within %v", longTimeout))
}

type commands struct {
	Init      initCommand       `cmd:"" help:"Write the keys, credentials and configuration of a new fleet." example:"init fleet --url tls://nats.example.com --agent acme/coder"`
	Tenants   tenantsCommands   `cmd:"" help:"Add and remove tenants, and set their quotas."`
	Keys      keysCommands      `cmd:"" help:"Add, rotate, retire and revoke agents' keys."`
	Workers   workersCommands   `cmd:"" help:"Manage workers' keys."`
	Operators operatorsCommands `cmd:"" help:"Manage operators' keys."`
	Status    statusCommand     `cmd:"" help:"Show the workers, the queue and what needs attention." example:"status --check"`
	Drain     drainCommand      `cmd:"" help:"Have a node take no new sessions, and move those that it has to other nodes, with their files." example:"drain $node"`
	Undrain   undrainCommand    `cmd:"" help:"Let a drained node take sessions again." example:"undrain $node"`
	Sessions  sessionsCommands  `cmd:"" help:"List, destroy and mend sessions."`
	Jobs      jobsCommand       `cmd:"" help:"List what runs and what waits." example:"jobs --tenant acme"`
	Cancel    cancelCommand     `cmd:"" help:"Kill a job, or withdraw one that waits." example:"cancel $task"`
	Audit     auditCommand      `cmd:"" help:"Show what agents ran, and what they were denied." example:"audit --agent coder --since yesterday --until today"`

	Backup    backupCommand    `cmd:"" help:"Save the fleet's tenants, keys, sessions, results, extensions and audit." example:"backup monday"`
	Restore   restoreCommand   `cmd:"" help:"Give the fleet back what a back-up has and it has lost." example:"restore monday"`
	Repoint   repointCommand   `cmd:"" help:"Give credentials files the URLs and the CA that your own have." example:"repoint coder.creds worker.creds"`
	Retention retentionCommand `cmd:"" help:"Show or change how long audit records and results are kept." example:"retention --audit 90d"`

	Approvals approvalsCommand      `cmd:"" help:"Show the extensions and capabilities that wait for a person." example:"approvals"`
	Approve   approveCommand        `cmd:"" help:"Approve an extension's install, or one of its capabilities." example:"approve $id"`
	Reject    rejectCommand         `cmd:"" help:"Turn one down." example:"reject $id"`
	Revoke    revokeApprovalCommand `cmd:"" help:"Take back a capability, or an install with all of its grants." example:"revoke $id"`

	Creds string `placeholder:"FILE" help:"An operator's credentials. Default: $SANDYARD_CREDS, else the local fleet's."`
	cli.Common
}

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	var all commands
	var fleet *operator.Fleet
	connect := operator.Connect
	parser := cli.New(&all, "yardctl", "Sets up a Sandyard fleet, and looks after it.",
		kong.BindToProvider(func() (_ *operator.Fleet, err error) {
			fleet, err = connect(context.Background(), all.Creds, say)
			return fleet, err
		}))
	command, err := cli.Parse(parser, args)
	if err != nil {
		say(err.Error())
		return 2
	}
	if onlyLooks(command.Selected().Target.Interface()) {
		connect = operator.Look
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), commandTimeout, fmt.Errorf("the fleet did not answer within %v", commandTimeout))
	defer cancel()
	command.BindTo(ctx, (*context.Context)(nil))
	err = command.Run()
	if fleet != nil {
		fleet.Close()
	}
	if err != nil {
		say(err.Error())
		return 1
	}
	return 0
}

func say(line string) { fmt.Fprintln(os.Stderr, "yardctl:", display.Text(line)) }

type jsonFlag struct {
	JSON bool `help:"Print JSON."`
}

// print writes a value, or for a person a table of it.
func (f jsonFlag) print(value any, table [][]string) error {
	if f.JSON {
		return json.NewEncoder(display.JSON(os.Stdout)).Encode(value)
	}
	return display.Table(os.Stdout, table)
}

type whoseFlags struct {
	Tenant string `placeholder:"NAME" help:"Only this tenant's."`
	Agent  string `placeholder:"NAME" help:"Only this agent's."`
}
