package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Exit statuses of our own. Otherwise the job's is passed on.
const (
	exitPending    = 123
	exitTimedOut   = 124
	exitRefused    = 125
	exitCancelled  = 130
	exitBrokenPipe = 141
)

// exitStatus gives 0 for a request that was only meant to be accepted, and is pending.
func exitStatus(r *client.Result) int {
	switch r.Status { //nolint:exhaustive // the default is right for any other
	case wire.StatusPending:
		if r.Error != nil {
			return exitPending
		}
		return 0
	case wire.StatusCompleted:
		return r.ExitCode
	case wire.StatusTimedOut:
		return exitTimedOut
	case wire.StatusCancelled:
		return exitCancelled
	default:
		return exitRefused
	}
}

// finish reports a command's error and any write that failed, and returns the status to exit with.
func (a *app) finish(err error) int {
	if err != nil {
		result := &client.Result{Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInvalidRequest)}
		if unknown, ok := errors.AsType[outcomeUnknownError](err); ok {
			result.Status, result.Task = wire.StatusPending, unknown.task
		}
		a.report(result)
		a.status = exitRefused
	}
	switch failure := streams.failure.Load(); {
	case streams.isBroken():
		return exitBrokenPipe // as any program in a pipeline would, and as quietly
	case failure != nil && a.status != exitRefused:
		say(wire.AsError(*failure, wire.CodeLocalIO).Error())
		return exitRefused
	}
	return a.status
}

// An outcomeUnknownError kept us from asking about a task, whose job may have run, or may still.
type outcomeUnknownError struct {
	error
	task string
}

func (e outcomeUnknownError) Unwrap() error { return e.error }

// report prints what is left to say once a job's output has passed through, and notes the exit status.
func (a *app) report(r *client.Result) {
	if streams.isBroken() {
		return
	}
	a.failure = r.Error
	if status := exitStatus(r); status != 0 {
		a.status = status
	}
	var err error
	if a.json {
		err = printJSON(r)
	} else {
		err = a.printText(r)
	}
	if a.outDir != "" && len(r.Outputs) > 0 {
		err = cmp.Or(err, saveOutputs(a.outDir, r.Outputs))
	}
	if err != nil && !streams.isBroken() {
		say(wire.AsError(err, wire.CodeLocalIO).Error())
		a.status = exitRefused
	}
}

func sayNotices(r *client.Result) {
	for _, notice := range r.Notices {
		say(string(notice.Code) + ": " + notice.Message)
	}
}

func (a *app) printText(r *client.Result) error {
	a.printOutputs(r)
	if r.Repeated {
		say(fmt.Sprintf("repeated: the id %q was used before, so this is the first request's result, and the job was not run again", r.ID))
	}
	sayNotices(r)
	switch {
	case r.Error != nil:
		say(r.Error.Error())
		if r.Status == wire.StatusPending && r.Task != "" {
			say("pending: ask again with: submit result --wait " + r.Task)
		}
	case r.Status == wire.StatusTimedOut:
		say(fmt.Sprintf("timed_out: the job was killed after %v", r.Duration.Round(100*time.Millisecond)))
	case r.Status == wire.StatusCancelled:
		say("cancelled")
	case r.Status == wire.StatusPending:
		_, err := fmt.Fprintln(streams.stdout, r.Task)
		return err
	}
	if r.Snapshot != nil && !a.knowsSnapshot && len(r.Stdout) == 0 { // an export's stdout is only the tar
		_, err := fmt.Fprintln(streams.stdout, r.Snapshot.ID)
		return err
	}
	if r.Extension != nil && a.promoting {
		return printExtensions([]wire.ExtensionInfo{*r.Extension})
	}
	return a.printEntries(r.Entries)
}

func (a *app) printEntries(entries []wire.FileEntry) error {
	if len(entries) == 0 {
		return nil
	}
	rows := make([][]string, len(entries))
	for i, e := range entries {
		if a.namesOnly {
			rows[i] = []string{e.Name}
			continue
		}
		if e.Target != "" {
			e.Name += " -> " + e.Target
		}
		rows[i] = []string{e.Type, e.Mode, strconv.FormatInt(e.Size, 10), e.Modified.Local().Format(time.DateTime), e.Name}
	}
	return display.Table(streams.stdout, rows)
}

func printJSON(value any) error {
	encoder := json.NewEncoder(display.JSON(streams.stdout))
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
