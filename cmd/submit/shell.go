package main

import (
	"context"
	"maps"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type shellCommand struct {
	sessionFlags
	imageFlags
	environmentFlags
	Timeout api.Duration `placeholder:"1h" help:"Lower the profile's background timeout."`
	Argv    []string     `arg:"" optional:"" help:"After --: a program to run in place of the shell."`
}

func terminalSize() wire.Terminal {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if columns, rows, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 && rows > 0 {
			return wire.Terminal{Columns: columns, Rows: rows}
		}
	}
	return wire.Terminal{Columns: 80, Rows: 24}
}

func (c *shellCommand) Run(a *app, fleet *client.Client) error {
	o := c.options()
	o.Stdin, o.Timeout, o.Cwd, o.Env = os.Stdin, time.Duration(c.Timeout), c.Cwd, map[string]string{}
	o = c.addTo(o)
	if name := os.Getenv("TERM"); name != "" {
		o.Env["TERM"] = name
	}
	maps.Copy(o.Env, c.Env)
	resizes := make(chan os.Signal, 1)
	signal.Notify(resizes, syscall.SIGWINCH)
	a.attend(fleet, client.Shell(terminalSize(), c.Argv...), o, func(task *client.Task) func() {
		go func() { // until the program ends
			for range resizes {
				_ = task.Resize(context.Background(), terminalSize()) // fails once the shell has ended
			}
		}()
		return takeTerminal()
	})
	return nil
}

// takeTerminal passes every key to the sandbox, Ctrl-C included, if stdin is a terminal. Only then does it widen
// stdout's filter, since only then do the terminal's answers go to the sandbox's shell and not to the user's own.
func takeTerminal() (restore func()) {
	fd, out := int(os.Stdin.Fd()), streams.stdout
	before, err := term.MakeRaw(fd)
	if err != nil {
		return func() {}
	}
	if out.filter != nil {
		out.filter = display.NewShellFilter(out.file)
	}
	return func() { // the terminal may have hung up
		if out.filter != nil {
			_ = out.filter.Restore()
		}
		_ = term.Restore(fd, before)
	}
}
