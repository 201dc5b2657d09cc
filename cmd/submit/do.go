package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// do makes one request, and reports its result.
func (a *app) do(action client.Action, options func() (client.Options, error)) error {
	o, err := options()
	if err != nil {
		return err
	}
	c, err := a.connect()
	if err != nil {
		return err
	}
	if o.Detach || o.Background {
		result, _ := c.Do(traced(context.Background()), action, o) // the result holds the error
		a.report(result)
		return nil
	}
	var clearBar func()
	o.Stdout, o.Stderr = a.outputs()
	o.Transferred, clearBar = transferBar()
	o.Progress = say

	// A signal that comes before the request is accepted is kept for after.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
	defer signal.Stop(signals)
	task, result, err := c.Start(traced(context.Background()), action, o)
	if err == nil {
		var caught os.Signal
		result, caught = waitOrCancel(task, signals)
		if clearBar(); caught == syscall.SIGPIPE {
			a.status = exitBrokenPipe // as any program in a pipeline would, and as quietly
			return nil
		}
	}
	a.report(result)
	return nil
}

// outputs returns where a job's output passes through to.
func (a *app) outputs() (stdout, stderr io.Writer) {
	if a.json {
		return nil, nil
	}
	return os.Stdout, os.Stderr
}

// waitOrCancel cancels the job at the first signal, and at a second stops waiting for it.
func waitOrCancel(task *client.Task, signals <-chan os.Signal) (result *client.Result, caught os.Signal) {
	ctx, stop := context.WithCancel(context.Background())
	var helpers conc.WaitGroup
	var conflict error
	helpers.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case sig := <-signals:
				if caught == nil {
					caught = sig
					helpers.Go(func() {
						if conflict = task.Cancel(ctx); wire.CodeOf(conflict) == wire.CodeIDConflict {
							stop() // otherwise the job's own result tells how it went
						}
					})
				} else if sig != syscall.SIGPIPE {
					stop()
				}
			}
		}
	})
	result, _ = task.Wait(ctx) // the result holds the error
	stop()
	helpers.Wait()
	if caught == nil && len(signals) > 0 {
		caught = <-signals
	}
	if wire.CodeOf(conflict) == wire.CodeIDConflict {
		result.Status, result.Error = wire.StatusRefused, wire.AsError(conflict, wire.CodeIDConflict)
	} else if result.Status == wire.StatusPending {
		result.Status = wire.StatusInterrupted
		result.Error = wire.Errorf(wire.CodeFleetUnavailable, "stopped waiting before the cancel was confirmed; the job may still be running")
	}
	return result, caught
}
