package main

import (
	"context"
	"os"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/agent/mcp"
	"github.com/sandyard-project/sandyard/internal/common/display"
)

type mcpCommand struct {
	Session     string       `placeholder:"NAME" help:"The session of a call that names none. Default: one that is named after the working folder."`
	AllSessions bool         `help:"Let the model reach every session, and not only that one and those that it makes."`
	Profile     []string     `placeholder:"NAME" sep:"none" help:"A profile that the model may pick; may be repeated, and the first is its default. Default: those that isolate."`
	User        string       `placeholder:"NAME" help:"The end user acted for, whose sessions no other user sees."`
	Group       []string     `placeholder:"NAME" sep:"none" help:"A group of that user; may be repeated."`
	Wait        api.Duration `placeholder:"45s" help:"How long a call waits for a job before it answers with a pending task."`
}

func (c *mcpCommand) Run(*app) (err error) {
	if c.Session == "" {
		c.Session, err = mcp.FolderSession()
		if err != nil {
			return err
		}
	}
	config := mcp.Config{
		Reach: mcp.Reach{Session: c.Session, AllSessions: c.AllSessions, Profiles: c.Profile},
		User:  c.User, Groups: c.Group, Wait: time.Duration(c.Wait),
		Log: zerolog.New(display.JSON(os.Stderr)).With().Timestamp().Logger(),
	}
	if err := config.Validate(); err != nil {
		return err
	}
	// A connection may still be in the making when we exit, so the exit closes it, and not the app.
	server := mcp.NewServer(mcp.NewFleet((&app{}).connect), config)
	return mcp.ServeStream(context.Background(), server, os.Stdin, os.Stdout)
}
