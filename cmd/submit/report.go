package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Exit statuses of our own. Otherwise the job's is passed on.
const (
	exitTimedOut   = 124
	exitRefused    = 125
	exitCancelled  = 130
	exitBrokenPipe = 141
)

func exitStatus(r *client.Result) int {
	switch r.Status { //nolint:exhaustive // the default is right for any other
	case wire.StatusPending:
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

// report prints what is left to say once a job's output has passed through, and notes the exit status.
func (a *app) report(r *client.Result) {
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
	if err != nil {
		say(err.Error())
		a.status = exitRefused
	}
}

func sayLosses(r *client.Result) {
	if r.StdoutLost > 0 {
		say(fmt.Sprintf("%d bytes of stdout were lost", r.StdoutLost))
	}
	if r.StderrLost > 0 {
		say(fmt.Sprintf("%d bytes of stderr were lost", r.StderrLost))
	}
}

func (a *app) printText(r *client.Result) error {
	a.printOutputs(r)
	sayLosses(r)
	for _, notice := range r.Notices {
		say(string(notice.Code) + ": " + notice.Message)
	}
	switch {
	case r.Error != nil:
		say(r.Error.Error())
		if r.Error.Code == wire.CodeFleetUnavailable && r.Task != "" {
			say("the task is " + r.Task)
		}
	case r.Status == wire.StatusTimedOut:
		say(fmt.Sprintf("timed_out: the job was killed after %v", r.Duration.Round(100*time.Millisecond)))
	case r.Status == wire.StatusCancelled:
		say("cancelled")
	case r.Status == wire.StatusPending:
		_, err := fmt.Println(r.Task)
		return err
	}
	if r.Extension != nil && a.promoting {
		return printExtensions([]wire.ExtensionInfo{*r.Extension})
	}
	return a.printEntries(r.Entries)
}

func (a *app) printEntries(entries []wire.FileEntry) error {
	rows := make([][]string, len(entries))
	for i, e := range entries {
		if rows[i] = []string{e.Name}; a.namesOnly {
			continue
		}
		if e.Target != "" {
			e.Name += " -> " + e.Target
		}
		rows[i] = []string{e.Type, e.Mode, strconv.FormatInt(e.Size, 10), e.Modified.Local().Format(time.DateTime), e.Name}
	}
	return display.Table(os.Stdout, rows)
}

func printJSON(value any) error {
	encoder := json.NewEncoder(display.JSON(os.Stdout))
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printJSONWith prints a result with one more key.
func printJSONWith(r *client.Result, key string, value any) error {
	object, err1 := r.MarshalJSON()
	extra, err2 := json.Marshal(value)
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	_, err := fmt.Fprintf(display.JSON(os.Stdout), "%s,%q:%s}\n", object[:len(object)-1], key, extra)
	return err
}
