package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// do makes one request, and reports its result.
func (a *app) do(action client.Action, o client.Options) error {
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
	o.Transferred, clearBar = transferBar()
	a.attend(c, action, o, func(*client.Task) func() { return clearBar })
	return nil
}

// doEach makes a request for each argument, and goes on after one that fails.
func doEach[S ~string](a *app, action func(string) client.Action, args []S, o client.Options) error {
	if len(args) > 1 && o.ID != "" {
		return fmt.Errorf("--id names one request, and each of these %d arguments is one", len(args))
	}
	for _, arg := range args {
		if err := a.do(action(string(arg)), o); err != nil || a.status == exitCancelled {
			return err
		}
	}
	return nil
}

// attend makes a request, passes its output through, and reports its result. It calls
// accepted before it waits, and what that returns before it reports.
func (a *app) attend(c *client.Client, action client.Action, o client.Options, accepted func(*client.Task) (ended func())) {
	o.Stdout, o.Stderr = a.outputs()
	o.Progress = say
	signals := catchStopSignals() // one that comes before the request is accepted is kept for after
	defer signal.Stop(signals)
	task, result, err := c.Start(traced(context.Background()), action, o)
	if err == nil {
		ended := accepted(task)
		result = waitOrCancel(task, signals)
		ended()
	}
	a.report(result)
}

// catchStopSignals also makes a write to a closed stdout fail, where it would end the program, so that the job can be cancelled.
func catchStopSignals() chan os.Signal {
	// SIGPIPE itself means nothing: a write to any broken socket raises it. Ignoring it would be inherited by a local fleet.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stopSignals()...)
	return signals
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
	var uncancelled error
	helpers.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		case <-streams.readable.Done():
		}
		helpers.Go(func() {
			uncancelled = task.Cancel(ctx)
			if wire.CodeOf(uncancelled) == wire.CodeIDConflict || outOfReach(uncancelled) {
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
	switch {
	case wire.CodeOf(uncancelled) == wire.CodeIDConflict:
		result.Status, result.Error = wire.StatusRefused, wire.AsError(uncancelled, wire.CodeIDConflict)
	case result.Status != wire.StatusPending, result.Error != nil:
	case outOfReach(uncancelled):
		why := wire.AsError(uncancelled, wire.CodeFleetUnavailable)
		result.Error = &wire.Error{Code: why.Code, Message: "the cancel was not confirmed: " + why.Message}
	default:
		result.Error = &wire.Error{Code: wire.CodeFleetUnavailable, Message: "stopped waiting before the cancel was confirmed; the job may still be running"}
	}
	return result
}

// outOfReach reports whether an error says that the fleet, or the session's node, is down.
func outOfReach(err error) bool {
	return wire.CodeOf(err) == wire.CodeFleetUnavailable || wire.CodeOf(err) == wire.CodeSessionUnavailable
}
