package main

import (
	"fmt"
	"io"
	"os"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type putCommand struct {
	sandboxFlags
	Local  string `arg:"" help:"A file or folder here, or - for stdin."`
	Remote string `arg:"" help:"Its path in the sandbox, relative to /workspace."`
}

func (c *putCommand) Run(a *app) error {
	if c.Local != "-" {
		return a.do(client.Put(c.Local, c.Remote), c.options())
	}
	// The request carries the content's hash, so all of it must be read first.
	spool, err := os.CreateTemp("", "sandyard-put-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	size, err := io.Copy(spool, io.LimitReader(os.Stdin, wire.MaxFileBytes+1))
	if err != nil {
		return err
	}
	return a.do(client.WriteFrom(c.Remote, io.NewSectionReader(spool, 0, size), 0o644), c.options())
}

type getCommand struct {
	sandboxFlags
	Force  bool   `help:"Let a folder replace local files that are newer, or that you have changed."`
	Remote string `arg:"" help:"A file or folder in the sandbox, relative to /workspace."`
	Local  string `arg:"" help:"Its path here, or - for stdout."`
}

func (c *getCommand) Run(a *app) error {
	if c.Local == "-" {
		return a.do(client.ReadFile(c.Remote), c.options())
	}
	o := c.options()
	o.Force = c.Force
	return a.do(client.Get(c.Remote, c.Local), o)
}

type lsCommand struct {
	sandboxFlags
	Long  bool     `short:"l" help:"Show type, mode, size and time too."`
	Paths []string `arg:"" name:"path" default:"."`
}

func (c *lsCommand) Run(a *app) error {
	a.namesOnly = !c.Long
	return a.doEach(client.List, c.Paths, &c.sandboxFlags)
}

type pathsCommand struct {
	sandboxFlags
	Paths []string `arg:"" name:"path"`
}

type (
	statCommand  struct{ pathsCommand }
	mkdirCommand struct{ pathsCommand }
	rmCommand    struct{ pathsCommand }
)

func (c *statCommand) Run(a *app) error  { return a.doEach(client.Stat, c.Paths, &c.sandboxFlags) }
func (c *mkdirCommand) Run(a *app) error { return a.doEach(client.Mkdir, c.Paths, &c.sandboxFlags) }
func (c *rmCommand) Run(a *app) error    { return a.doEach(client.Remove, c.Paths, &c.sandboxFlags) }

type mvCommand struct {
	sandboxFlags
	From string `arg:""`
	To   string `arg:""`
}

func (c *mvCommand) Run(a *app) error { return a.do(client.Move(c.From, c.To), c.options()) }

// doEach makes a request for each path, and goes on after one that fails.
func (a *app) doEach(action func(path string) client.Action, paths []string, flags *sandboxFlags) error {
	if len(paths) > 1 && flags.ID != "" {
		return fmt.Errorf("--id names one request, and each of these %d paths is one", len(paths))
	}
	for _, path := range paths {
		if err := a.do(action(path), flags.options()); err != nil || a.status == exitCancelled {
			return err
		}
	}
	return nil
}
