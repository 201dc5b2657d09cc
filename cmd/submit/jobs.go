package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type jobsCommand struct {
	sessionFlags
	jsonFlag
}

func (c *jobsCommand) Run(a *app, fleet *client.Client) error {
	jobs, err := fleet.Jobs(context.Background(), c.options())
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(jobs)
	}
	table := [][]string{{"TASK", "STATE", "SINCE", "OP", "COMMAND"}}
	for _, job := range jobs {
		state := "running"
		if job.Pid == 0 {
			state = "waiting"
		}
		table = append(table, []string{job.Task, state, job.Issued.Local().Format(time.DateTime), string(job.Op), job.Command})
	}
	return display.Table(os.Stdout, table)
}

type logsCommand struct {
	taskFlags
	Follow       bool  `short:"f" help:"Go on until the job ends."`
	Offset       int64 `placeholder:"N" help:"Start at this byte of stdout."`
	StderrOffset int64 `placeholder:"N" help:"Start at this byte of stderr."`
}

func (c *logsCommand) Run(a *app) error {
	if c.Follow && a.json {
		return errors.New("--follow prints output as it comes, which --json cannot")
	}
	stdout, stderr := a.outputs()
	task, err := c.open(a, stdout, stderr)
	if err != nil {
		return err
	}
	result, next, err := task.Logs(context.Background(), wire.Offsets{Stdout: c.Offset, Stderr: c.StderrOffset})
	missed := wire.CodeOf(err) == wire.CodeOutputLost
	switch {
	case a.json:
		if result.Error != nil {
			a.status = exitRefused
		}
		line, err := api.ResultWith(result, "next", next)
		if err == nil {
			_, err = display.JSON(streams.stdout).Write(line)
		}
		return err
	case c.Follow && (missed || result.Status == wire.StatusPending):
		if missed {
			say(err.Error())
		}
		result, _ = task.Wait(context.Background()) // the result holds the error
	case result.Status == wire.StatusPending && err == nil:
		return nil
	}
	a.report(result)
	a.status = 0 // how the job ended is not how this command did
	if missed || result.Error != nil {
		a.status = exitRefused
	}
	return nil
}

type signalCommand struct {
	taskFlags
	Signal string `arg:"" help:"A name such as TERM, INT or KILL, or its number."`
}

func (c *signalCommand) Run(a *app) error {
	if number, err := strconv.Atoi(c.Signal); err == nil && unix.SignalName(syscall.Signal(number)) != "" {
		c.Signal = unix.SignalName(syscall.Signal(number))
	}
	return c.control(a, func(task *client.Task) error { return task.Signal(context.Background(), c.Signal) })
}

type inputCommand struct {
	taskFlags
	Line  *string `arg:"" optional:"" help:"A line to write. Default: our stdin."`
	Close bool    `help:"End the job's stdin afterwards."`
}

func (c *inputCommand) Run(a *app) error {
	from := io.Reader(os.Stdin)
	if c.Line != nil {
		from = strings.NewReader(*c.Line + "\n")
	}
	return c.control(a, func(task *client.Task) error {
		for buf := make([]byte, wire.MaxInlineBytes); ; {
			n, ended := from.Read(buf)
			switch err := task.Write(context.Background(), buf[:n]); {
			case err != nil:
				return err
			case errors.Is(ended, io.EOF) && c.Close:
				return task.CloseInput(context.Background())
			case errors.Is(ended, io.EOF):
				return nil
			case ended != nil:
				return ended
			}
		}
	})
}

func (f *taskFlags) control(a *app, step func(*client.Task) error) error {
	task, err := f.open(a, nil, nil)
	if err == nil {
		err = step(task)
	}
	if err == nil && a.json {
		return printJSON(&client.Result{Task: task.Handle(), Status: wire.StatusCompleted})
	}
	return err
}
