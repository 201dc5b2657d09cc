package mcp

import (
	"context"
	"regexp"
	"strings"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const noticeShellNotKept wire.NoticeCode = "shell_not_kept"

type commandArgs struct {
	Command string    `json:"command"       jsonschema:"The shell command."`
	Cwd     string    `json:"cwd,omitempty" jsonschema:"The folder to run in: absolute, or relative to the working folder."`
	Env     variables `json:"env,omitempty" jsonschema:"Variables for this command, each as NAME=value."`
	jobArgs
}

func (in commandArgs) request() (api.Request, error) {
	r := api.Request{Op: wire.OpRun, Command: in.Command, Cwd: in.Cwd, Env: map[string]string{}}
	for _, pair := range in.Env {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return r, wire.Errorf(wire.CodeInvalidRequest, "env has %.40q, which is not NAME=value", pair)
		}
		r.Env[name] = value
	}
	return r, nil
}

type shellArgs struct {
	commandArgs
	Context string `json:"context,omitempty" jsonschema:"A name, such as main. Commands with the same name share one shell, so cd, export and functions last."`
}

func runCommand(ctx context.Context, c *call, in shellArgs) (outcome, error) {
	r, err := in.request()
	if err != nil {
		return outcome{}, err
	}
	if in.Context != noContext {
		r.Context = in.Context
	}
	return runShell(ctx, c, in.jobArgs, r, in.Context == "" && changesShell(in.Command))
}

// runShell never falls back from a context to a new shell, where a command could act on the wrong folder.
// With forgets, it tells the model that the command's changes to its shell are gone.
func runShell(ctx context.Context, c *call, in jobArgs, r api.Request, forgets bool) (outcome, error) {
	p, err := c.prepare(ctx, in, r)
	if err != nil {
		return outcome{}, err
	}
	o := p.outcome(c.run(ctx, p.action, p.options))
	switch {
	case r.Context != "" && o.unsupported():
		return o, advise(o.Error, "Nothing ran. Leave context out, and give run_command its cwd and env with each call.")
	case forgets && o.Error == nil && keepsShells(p.profile):
		o.notice(noticeShellNotKept, `the folder and variables that this command set end with it; to keep them, pass the context "main" with each command`)
	case forgets && o.Error == nil:
		o.notice(noticeShellNotKept, "the folder and variables that this command set end with it; give run_command its cwd and env with each call")
	}
	return o, nil
}

// shellChange finds a builtin that changes the shell, at the start of a statement. It only decides on a notice, so it ignores quoting.
var shellChange = regexp.MustCompile(`(?m)(^|[;&|{]|\b(then|else|do)\s)\s*((cd|pushd)($|[\s;&])|(export|source|alias|unset|\.)[ \t])`)

func changesShell(command string) bool { return shellChange.MatchString(command) }
