package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/display"
	"github.com/sandyard-project/sandyard/internal/mcp"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type mcpCommand struct {
	Session string `placeholder:"NAME" default:"default" help:"The session of a call that names none."`
	scopeFlags
	Wait duration `placeholder:"45s" help:"How long a call waits for a job before it answers with a pending task."`
}

func (c *mcpCommand) Run(*app) error {
	// The model could not mend a bad flag, so it stops us here.
	probe := wire.ExecutionRequest{Op: wire.OpJobs, Profile: cmp.Or(c.Profile, "default"), Session: c.Session, User: c.User, Groups: c.Group}
	if err := probe.Validate(); err != nil {
		return err
	}
	// A connection may still be in the making when we exit, so the exit closes it, and not the app.
	server := mcp.NewServer(mcp.NewFleet((&app{}).connect), mcp.Config{
		Session: c.Session, Profile: c.Profile, User: c.User, Groups: c.Group, Wait: time.Duration(c.Wait),
		Log: zerolog.New(display.JSON(os.Stderr)).With().Timestamp().Logger(),
	})
	return mcp.ServeStream(context.Background(), server, os.Stdin, os.Stdout)
}
