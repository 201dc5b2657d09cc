// Command submit runs code, commands and package installs in a Sandyard sandbox.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/alecthomas/kong"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/propagation"

	"github.com/sandyard-project/sandyard/internal/version"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type commands struct {
	Run     runCommand     `cmd:"" help:"Run a shell command, or with several arguments a program." group:"Run"`
	Code    codeCommand    `cmd:"" help:"Run source code." group:"Run"`
	Install installCommand `cmd:"" help:"Install packages into the sandbox's home." group:"Run"`
	Batch   batchCommand   `cmd:"" help:"Read requests as JSON Lines, and write their results so." group:"Run"`

	Put   putCommand   `cmd:"" help:"Copy a file or folder into the sandbox." group:"Files"`
	Get   getCommand   `cmd:"" help:"Copy a file or folder out of the sandbox." group:"Files"`
	Ls    lsCommand    `cmd:"" help:"List folders." group:"Files"`
	Stat  statCommand  `cmd:"" help:"Describe paths." group:"Files"`
	Mkdir mkdirCommand `cmd:"" help:"Make folders, with their parents." group:"Files"`
	Mv    mvCommand    `cmd:"" help:"Rename a path." group:"Files"`
	Rm    rmCommand    `cmd:"" help:"Remove paths, and all below them." group:"Files"`

	Result   resultCommand   `cmd:"" help:"Print a task's result." group:"Tasks and sessions"`
	Cancel   cancelCommand   `cmd:"" help:"Kill a task, or withdraw one that is waiting." group:"Tasks and sessions"`
	Sessions sessionsCommand `cmd:"" help:"List the sessions that have a sandbox." group:"Tasks and sessions"`
	Destroy  destroyCommand  `cmd:"" help:"Remove a session's sandbox and its files." group:"Tasks and sessions"`
	Profiles profilesCommand `cmd:"" help:"List what the fleet offers." group:"Tasks and sessions"`

	Version kong.VersionFlag `help:"Print the version."`
}

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	a := &app{}
	defer a.close()
	parser := kong.Must(&commands{}, kong.Name("submit"), kong.Vars{"version": version.String()},
		kong.Description("Runs code, commands and package installs in a sandbox. With no $SANDYARD_CREDS it uses the local fleet, and starts that if need be."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}), kong.Bind(a))
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if err != nil {
		a.json = slices.Contains(args, "--json")
		err = wire.Errorf(wire.CodeInvalidRequest, "%v; see submit --help", err)
	} else {
		err = command.Run()
	}
	if err != nil {
		a.report(&client.Result{Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInvalidRequest)})
	}
	return a.status
}

// An app is what every command shares. A command returns an error only for
// what it has not reported as a result.
type app struct {
	json      bool
	namesOnly bool // of a listing
	status    int  // to exit with
	client    *client.Client
}

func (a *app) connect() (_ *client.Client, err error) {
	if a.client == nil {
		a.client, err = client.Connect(context.Background(), client.Config{
			Local: client.LocalFleet{Say: say},
			Log:   zerolog.New(os.Stderr).Level(zerolog.WarnLevel).With().Timestamp().Logger(),
		})
	}
	return a.client, err
}

// traced continues the trace that $TRACEPARENT names, if any.
func traced(ctx context.Context) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT")})
}

func (a *app) close() {
	if a.client != nil {
		a.client.Close()
	}
}

// say writes one line of our own, apart from the job's output.
func say(line string) { fmt.Fprintln(os.Stderr, "sandyard:", line) }
