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
	signal.Notify(signals, stopSignals()...)
	defer signal.Stop(signals)
	surviveBrokenPipe()
	task, result, err := c.Start(traced(context.Background()), action, o)
	if err == nil {
		result = waitOrCancel(task, signals)
		clearBar()
	}
	a.report(result)
	return nil
}

// stopSignals lists the signals that end a command's work. Under nohup, a hang-up is not among them.
func stopSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
}

// outputs returns where a job's output passes through to.
func (a *app) outputs() (stdout, stderr io.Writer) {
	if a.json {
		return nil, nil
	}
	return streams.stdout, streams.stderr
}

// waitOrCancel cancels the job at the first signal, or when nobody reads its output any more.
// At a later signal it stops waiting, unless that is a hang-up: a terminal that closes often sends two.
func waitOrCancel(task *client.Task, signals <-chan os.Signal) *client.Result {
	ctx, stop := context.WithCancel(context.Background())
	var helpers conc.WaitGroup
	var conflict error
	helpers.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		case <-streams.broken:
		}
		helpers.Go(func() {
			conflict = task.Cancel(ctx)
			if wire.CodeOf(conflict) == wire.CodeIDConflict {
				stop() // otherwise the job's own result tells how it went
			}
		})
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case again := <-signals:
				if again != syscall.SIGHUP {
					stop()
				}
			}
		}
	})
	result, _ := task.Wait(ctx) // the result holds the error
	stop()
	helpers.Wait()
	if wire.CodeOf(conflict) == wire.CodeIDConflict {
		result.Status, result.Error = wire.StatusRefused, wire.AsError(conflict, wire.CodeIDConflict)
	} else if result.Status == wire.StatusPending {
		result.Status = wire.StatusInterrupted
		result.Error = wire.Errorf(wire.CodeFleetUnavailable, "stopped waiting before the cancel was confirmed; the job may still be running")
	}
	return result
}
