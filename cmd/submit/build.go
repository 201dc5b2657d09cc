package main

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/build"
	"github.com/sandyard-project/sandyard/pkg/client"
)

type buildCommand struct {
	Dir      string   `arg:"" help:"The context: the folder that COPY and ADD read."`
	Name     string   `required:"" placeholder:"NAME" help:"The name of the shared snapshot that it ends in."`
	File     string   `short:"f" placeholder:"FILE" help:"The Dockerfile, if it is not DIR/Dockerfile."`
	BuildArg []string `sep:"none" placeholder:"K=V" help:"Give an ARG a value; K alone takes it from the environment. May be repeated."`
	Target   string   `placeholder:"STAGE" help:"Build this stage, and not the last."`
	NoCache  bool     `help:"Run every step again."`
	scopeFlags
	Timeout api.Duration `placeholder:"30s" help:"Lower the profile's timeout, for each RUN."`
	jsonFlag
}

func (c *buildCommand) Run(a *app, fleet *client.Client) error {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // see catchStopSignals
	ctx, stop := signal.NotifyContext(traced(context.Background()), stopSignals()...)
	defer stop()
	context.AfterFunc(ctx, func() { signal.Reset(syscall.SIGINT, syscall.SIGTERM) }) // a further one ends us at once

	o := build.Options{
		Name: c.Name, Args: c.args(), Target: c.Target, NoCache: c.NoCache,
		Profile: c.Profile, User: c.User, Groups: c.Group, Timeout: time.Duration(c.Timeout), Progress: say,
	}
	_, o.Output = a.outputs() // stdout is for the snapshot's id
	started := time.Now()
	snapshot, err := build.Folder(ctx, fleet, c.Dir, c.File, o)
	result := build.Result(snapshot, err)
	result.Duration = time.Since(started)
	a.report(result)
	return nil
}

func (c *buildCommand) args() map[string]string {
	args := map[string]string{}
	for _, arg := range c.BuildArg {
		name, value, given := strings.Cut(arg, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			args[name] = value
		}
	}
	return args
}
