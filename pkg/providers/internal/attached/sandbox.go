package attached

import (
	"context"
	"errors"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type sandbox struct {
	*provider
	info providers.Info
}

func (s *sandbox) Info() providers.Info { return s.info }
func (*sandbox) Lost() <-chan struct{}  { return nil }
func (*sandbox) Close() error           { return nil }

// StillRunning goes with a timeout or a cancel.
var StillRunning = wire.Notice{
	Code:    wire.NoticeStillRunning,
	Message: "the command may still be running: the environment is attached, and Sandyard kills nothing in it",
}

type outcome struct {
	code int
	err  error
}

func (s *sandbox) Run(ctx context.Context, job providers.Job) (providers.Exit, error) {
	select {
	case <-job.Cancel:
		return providers.Exit{Status: wire.StatusCancelled, Unstarted: true}, nil
	default:
	}
	if job.Collect {
		return providers.Exit{}, providers.ErrForgotten
	}
	argv, err := s.argv(job.Request)
	if err != nil {
		return providers.Exit{Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInternal)}, nil
	}
	stdout, stderr := &output{to: job.Stdout}, &output{to: job.Stderr}
	defer stdout.abandon()
	defer stderr.abandon()
	command := Command{Argv: argv, Stdout: stdout, Stderr: stderr}
	if job.Input != nil {
		input := job.Input(0)
		defer input.Close()
		command.Stdin = input
	}

	// The exec is followed to its end even when nobody waits for it any more:
	// hanging up makes some engines kill the command.
	began, ended := time.Now(), make(chan outcome, 1)
	go func() {
		code, err := s.environment.Exec(context.WithoutCancel(ctx), job.As, command)
		ended <- outcome{code, err}
	}()
	timeout := time.NewTimer(job.Timeout)
	defer timeout.Stop()
	exit := providers.Exit{Status: wire.StatusTimedOut, Notices: []wire.Notice{StillRunning}}
	select {
	case <-ctx.Done():
		return providers.Exit{}, context.Cause(ctx)
	case <-timeout.C:
	case <-job.Cancel:
		exit.Status = wire.StatusCancelled
	case o := <-ended:
		if refusal, ok := errors.AsType[*wire.Error](o.err); ok {
			return providers.Exit{Status: wire.StatusRefused, Error: refusal}, nil
		} else if o.err != nil {
			return providers.Exit{}, o.err
		}
		exit = providers.Exit{Status: wire.StatusCompleted, Code: o.code}
	}
	exit.Duration = time.Since(began)
	return exit, nil
}
