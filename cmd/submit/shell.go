package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type shellCommand struct {
	sessionFlags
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

func (c *shellCommand) Run(a *app) error {
	o := c.options()
	o.Stdin, o.Stdout, o.Stderr, o.Timeout, o.Progress = os.Stdin, streams.stdout, streams.stderr, time.Duration(c.Timeout), say
	if name := os.Getenv("TERM"); name != "" {
		o.Env = map[string]string{"TERM": name}
	}
	if err := c.apply(&o); err != nil {
		return err
	}
	fleet, err := a.connect()
	if err != nil {
		return err
	}
	endings, resizes := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(endings, stopSignals()...)
	surviveBrokenPipe()
	signal.Notify(resizes, syscall.SIGWINCH)
	task, result, err := fleet.Start(traced(context.Background()), client.Shell(terminalSize(), c.Argv...), o)
	if err == nil {
		go func() { // until the program ends
			for range resizes {
				_ = task.Resize(context.Background(), terminalSize()) // fails once the shell has ended
			}
		}()
		restoreInput, restoreScreen := makeRaw(), streams.allowFullScreen()
		result = waitOrCancel(task, endings)
		restoreScreen()
		restoreInput()
	}
	a.report(result)
	return nil
}

// makeRaw passes every key to the sandbox, Ctrl-C included, if stdin is a terminal.
func makeRaw() (restore func()) {
	fd := int(os.Stdin.Fd())
	before, err := term.MakeRaw(fd)
	if err != nil {
		return func() {}
	}
	return func() { _ = term.Restore(fd, before) } // it may have hung up
}
