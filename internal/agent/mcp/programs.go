package mcp

import (
	"cmp"
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	python         = "python"
	node           = wire.ContextNode
	bash           = wire.ContextShell
	defaultContext = "main"
	noContext      = "none"
)

func (s *server) addProgramTools() {
	addTool(s, &sdk.Tool{
		Name: "run_code", Title: "Run code", Annotations: runs(),
		Description: "Run source code in the sandbox. In a context it works like a notebook cell: variables and imports are kept between calls, " +
			"the last expression's value is returned, figures come back as images, and top-level await works. A cell does not wait for timers or callbacks, so await them.",
	}, runCode)
	addTool(s, &sdk.Tool{
		Name: "run_command", Title: "Run a shell command", Annotations: runs(),
		Description: "Run a shell command in the sandbox, and get its exit code and output. Its stdin is empty. " +
			"Without a context, each call has a new shell in the working folder: files are kept, but not cd or export.",
	}, runCommand)
	addTool(s, &sdk.Tool{
		Name: "install_packages", Title: "Install packages",
		Annotations: &sdk.ToolAnnotations{IdempotentHint: true, DestructiveHint: new(true), OpenWorldHint: new(true)}, // it may replace a version
		Description: "Install packages from a registry into the sandbox. They can be imported at once, and are kept. " +
			"If the install is denied, do not get the packages another way.",
	}, install)
}

// jobArgs are those of every tool that runs a program.
type jobArgs struct {
	placeArgs
	Timeout float64 `json:"timeout_seconds,omitempty" jsonschema:"Stop the job after this long. It can only lower the profile's limit."`
}

// A program is a request that is ready to be sent to its place.
type program struct {
	place
	action  client.Action
	options client.Options
}

func (c *call) prepare(ctx context.Context, in jobArgs, r api.Request) (p program, err error) {
	timeout, err := seconds("timeout_seconds", in.Timeout)
	if err != nil {
		return p, err
	}
	p.place, err = c.locate(ctx, in.placeArgs)
	if err != nil {
		return p, err
	}
	r.Timeout = api.Duration(timeout)
	p.action, p.options, err = c.caller.Prepare(&r)
	p.options = c.addressed(p.options, p.place)
	return p, err
}

func runProgram(ctx context.Context, c *call, in jobArgs, r api.Request) (outcome, error) {
	p, err := c.prepare(ctx, in, r)
	if err != nil {
		return outcome{}, err
	}
	return p.outcome(c.run(ctx, p.action, p.options)), nil
}

type codeArgs struct {
	Code     string `json:"code"               jsonschema:"The source code."`
	Language string `json:"language,omitempty" jsonschema:"One of the profile's languages, such as python, node or bash. The default is python."`
	Context  string `json:"context,omitempty"  jsonschema:"The interpreter whose variables to use. For python and node the default is main. Another name has variables of its own, and none runs a plain script."`
	jobArgs
}

func runCode(ctx context.Context, c *call, in codeArgs) (outcome, error) {
	r := api.Request{Op: wire.OpCode, Language: cmp.Or(in.Language, python), Code: in.Code}
	switch {
	case in.Context == "" && (r.Language == python || r.Language == node):
		r.Context = defaultContext
	case in.Context != noContext:
		r.Context = in.Context
	}
	if r.Language == bash {
		return runShell(ctx, c, in.jobArgs, r, in.Context == "" && changesShell(in.Code))
	}
	o, err := runProgram(ctx, c, in.jobArgs, r)
	if r.Context == "" || !o.unsupported() {
		return o, err
	}
	r.Context = ""
	o, err = runProgram(ctx, c, in.jobArgs, r)
	if o.Status != wire.StatusRefused {
		o.notice(noticeNoContext, "this sandbox has no contexts for %s, so the code ran as a plain script: "+
			"no variables are kept and no value or figure is shown; print what you need, and keep state in files", r.Language)
	}
	return o, err
}

type installArgs struct {
	Packages  []string `json:"packages"            jsonschema:"Names, each with an optional version, such as pandas==2.2.0 or lodash@^4. No URLs, paths or flags."`
	Ecosystem string   `json:"ecosystem,omitempty" jsonschema:"One that the profile permits: python, node, go or cargo. The default is python."`
	jobArgs
}

func install(ctx context.Context, c *call, in installArgs) (outcome, error) {
	return runProgram(ctx, c, in.jobArgs, api.Request{Op: wire.OpInstall, Ecosystem: in.Ecosystem, Packages: in.Packages})
}
