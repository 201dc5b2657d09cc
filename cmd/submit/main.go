// Command submit runs code, commands and package installs in a Sandyard sandbox.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"github.com/alecthomas/kong"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/propagation"

	"github.com/sandyard-project/sandyard/internal/common/cli"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type commands struct {
	Run     runCommand     `cmd:"" help:"Run a shell command, or with several arguments a program." group:"Run" example:"run -- 'ls -l | head'" example:"run --background -- python3 -m http.server 8000"`
	Code    codeCommand    `cmd:"" help:"Run source code." group:"Run" example:"code 'print(6 * 7)'" example:"code --context main --out-dir plots -f analysis.py"`
	Install installCommand `cmd:"" help:"Install packages into the sandbox's home." group:"Run" example:"install -- 'pandas>=2' matplotlib"`
	Batch   batchCommand   `cmd:"" help:"Read requests as JSON Lines, and write their results so." group:"Run" example:"batch --session nightly"`
	Shell   shellCommand   `cmd:"" help:"Open a terminal in the sandbox." group:"Run" example:"shell --session analysis"`
	Forward forwardCommand `cmd:"" help:"Bring a port of the sandbox to this machine's loopback." group:"Run" example:"forward 9000:8000"`
	Mcp     mcpCommand     `cmd:"" name:"mcp" help:"Serve the agent tools over stdio, as an MCP server." group:"Run" example:"mcp --session analysis"`

	Jobs   jobsCommand   `cmd:"" help:"List a session's background jobs." group:"Background jobs" example:"jobs"`
	Logs   logsCommand   `cmd:"" help:"Print a job's output so far." group:"Background jobs" example:"logs --follow $task"`
	Input  inputCommand  `cmd:"" help:"Write to a background job's stdin." group:"Background jobs" example:"input $task yes"`
	Signal signalCommand `cmd:"" help:"Send a job a signal." group:"Background jobs" example:"signal $task TERM"`

	Put   putCommand   `cmd:"" help:"Copy a file or folder into the sandbox." group:"Files" example:"put data.csv in/data.csv"`
	Get   getCommand   `cmd:"" help:"Copy a file or folder out of the sandbox." group:"Files" example:"get out results"`
	Ls    lsCommand    `cmd:"" help:"List folders." group:"Files" example:"ls -l out"`
	Stat  statCommand  `cmd:"" help:"Describe paths." group:"Files" example:"stat data.csv"`
	Mkdir mkdirCommand `cmd:"" help:"Make folders, with their parents." group:"Files" example:"mkdir out/plots"`
	Mv    mvCommand    `cmd:"" help:"Rename a path." group:"Files" example:"mv draft.md final.md"`
	Rm    rmCommand    `cmd:"" help:"Remove paths, and all below them." group:"Files" example:"rm out"`

	Snapshot snapshotCommand `cmd:"" help:"Store a session's files, and list, remove, export or import what is stored." group:"Snapshots"`
	Fork     forkCommand     `cmd:"" help:"Take a snapshot of a session, and start new sessions from it. They get its files, and none of its processes." group:"Snapshots" example:"fork prepared try-1 try-2 try-3"`
	Restore  restoreCommand  `cmd:"" help:"End a session's processes, put its files back to a snapshot, and print a snapshot of how they were." group:"Snapshots" example:"restore before-upgrade --session analysis"`
	Build    buildCommand    `cmd:"" help:"Build a Dockerfile in a sandbox, and keep the result as a shared snapshot." group:"Snapshots" example:"build . --name task --build-arg VERSION=2"`

	Promote    promoteCommand    `cmd:"" help:"Ask for a WebAssembly module in the sandbox to become a tool." group:"Extensions" example:"promote tool.wasm --name words --request http:example.com/docs/"`
	Invoke     invokeCommand     `cmd:"" help:"Run an approved extension." group:"Extensions" example:"invoke words '{\"text\": \"one two\"}'"`
	Extensions extensionsCommand `cmd:"" help:"List the tenant's extensions." group:"Extensions" example:"extensions"`

	Result     resultCommand     `cmd:"" help:"Print a task's result." group:"Tasks and sessions" example:"result --wait $task"`
	Cancel     cancelCommand     `cmd:"" help:"Kill a task, or withdraw one that is waiting." group:"Tasks and sessions" example:"cancel $task"`
	Sessions   sessionsCommand   `cmd:"" help:"List the sessions that have a sandbox." group:"Tasks and sessions" example:"sessions"`
	Destroy    destroyCommand    `cmd:"" help:"Remove a session's sandbox and its files." group:"Tasks and sessions" example:"destroy analysis --purge"`
	Credential credentialCommand `cmd:"" help:"Set or end a credential that belongs to one session." group:"Tasks and sessions"`
	Profiles   profilesCommand   `cmd:"" help:"List what the fleet offers." group:"Tasks and sessions" example:"profiles --json"`

	cli.Common
}

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	debug.SetGCPercent(300) // most runs then end before the first collection
	go wire.GenerateKey()   // the first use of the curve builds its tables, which another core can do meanwhile
	a := &app{}
	defer a.close()
	parser := cli.New(cli.Only(&commands{}, args), "submit",
		"Runs code, commands and package installs in a sandbox. With no $SANDYARD_CREDS it uses the local fleet, and starts that if need be.",
		kong.Bind(a), kong.BindToProvider(a.connect))
	command, err := cli.Parse(parser, args)
	if err != nil {
		a.json, err = slices.Contains(args, "--json"), withoutValue(args, err)
	} else {
		err = command.Run()
	}
	return a.finish(err)
}

// An app is what every command shares. A command returns an error only for
// what it has not reported as a result.
type app struct {
	json          bool
	promoting     bool        // so a result's extension is shown
	knowsSnapshot bool        // so a result's is not shown
	namesOnly     bool        // of a listing
	outDir        string      // for a cell's outputs
	status        int         // to exit with
	failure       *wire.Error // of the last result
	client        *client.Client
}

func (a *app) connect() (_ *client.Client, err error) {
	if a.client == nil {
		a.client, err = client.Connect(context.Background(), client.Config{
			Local: client.LocalFleet{Say: say},
			Log:   zerolog.New(display.JSON(os.Stderr)).Level(zerolog.WarnLevel).With().Timestamp().Logger(),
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
func say(line string) { fmt.Fprintln(os.Stderr, "sandyard:", display.Text(line)) }
