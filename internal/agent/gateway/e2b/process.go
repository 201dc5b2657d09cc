package e2b

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A process is a background job or a shell whose request's id is this prefix, random letters, a dot and its tag.
const processPrefix = "process."

type processStream = stream[e2bapi.ProcessReply]

func (g *router) routeProcesses() {
	streaming(g, e2bapi.ProcessService+"Start", startProcess)
	streaming(g, e2bapi.ProcessService+"Connect", reconnect)
	unary(g, e2bapi.ProcessService+"List", listProcesses)
	for method, order := range map[string]func(context.Context, *client.Task, *e2bapi.Order) error{
		"SendInput": func(ctx context.Context, t *client.Task, o *e2bapi.Order) error {
			return t.Write(ctx, append(o.Input.Stdin, o.Input.PTY...))
		},
		"CloseStdin": func(ctx context.Context, t *client.Task, _ *e2bapi.Order) error { return t.CloseInput(ctx) },
		"SendSignal": func(ctx context.Context, t *client.Task, o *e2bapi.Order) error {
			return t.Signal(ctx, strings.TrimPrefix(o.Signal, "SIGNAL_"))
		},
		"Update": func(ctx context.Context, t *client.Task, o *e2bapi.Order) error {
			return t.Resize(ctx, terminalOf(o.PTY))
		},
	} {
		unary(g, e2bapi.ProcessService+method, func(ctx context.Context, s *sandbox, in *e2bapi.Order) (*e2bapi.Empty, error) {
			job, err := findProcess(ctx, s, in.Process)
			if err != nil {
				return nil, err
			}
			task, err := s.Client.Task(job.Task, nil, nil)
			if err != nil {
				return nil, err
			}
			return &e2bapi.Empty{}, order(ctx, task, in)
		})
	}
}

func terminalOf(pty *e2bapi.PTY) wire.Terminal {
	if pty == nil {
		return wire.Terminal{}
	}
	return wire.Terminal{Columns: pty.Size.Cols, Rows: pty.Size.Rows}
}

// argvOf makes the SDKs' login shell a plain one, since /etc/profile would take what was installed off PATH.
func argvOf(p e2bapi.Program) []string {
	if i := slices.Index(p.Args, "-l"); p.Cmd == "/bin/bash" && (i == 0 || i == 1 && p.Args[0] == "-i") {
		p.Args = slices.Concat(p.Args[:i], p.Args[i+1:])
	}
	return append([]string{p.Cmd}, p.Args...)
}

// outputTo returns a job's stdout and stderr. Each write first asks whether it is wanted.
func outputTo(out *processStream, pty bool, wanted func() bool) (stdout, stderr io.Writer) {
	to := func(wrap func([]byte) e2bapi.Data) sink {
		return func(p []byte) error {
			if !wanted() {
				return nil
			}
			return out.send(e2bapi.ProcessReply{Event: e2bapi.Event{Data: new(wrap(p))}})
		}
	}
	if pty {
		both := to(func(p []byte) e2bapi.Data { return e2bapi.Data{PTY: p} })
		return both, both
	}
	return to(func(p []byte) e2bapi.Data { return e2bapi.Data{Stdout: p} }), to(func(p []byte) e2bapi.Data { return e2bapi.Data{Stderr: p} })
}

func announce(out *processStream, pid int) error {
	defer out.keepAlive(e2bapi.ProcessReply{Event: e2bapi.Event{Keepalive: &e2bapi.Empty{}}})
	return out.send(e2bapi.ProcessReply{Event: e2bapi.Event{Start: &e2bapi.Selector{Pid: pid}}})
}

// startProcess leaves the process running if the caller hangs up. The call's deadline is the job's timeout.
func startProcess(ctx context.Context, s *sandbox, in *e2bapi.Start, out *processStream) error {
	o, action := s.optionsWith(in.Process.Envs), client.Argv(argvOf(in.Process)...)
	o.ID, o.Cwd, o.Background = processPrefix+rand.Text()+"."+in.Tag, in.Process.Cwd, in.PTY == nil
	if in.PTY != nil {
		action = client.Shell(terminalOf(in.PTY), argvOf(in.Process)...)
	}
	if deadline, ok := ctx.Deadline(); ok {
		o.Timeout = max(time.Until(deadline), time.Millisecond)
		o.StartWithin = min(o.Timeout, wire.MaxStartDeadline)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	announced, printed := make(chan struct{}), make(chan struct{}, 1)
	o.Stdout, o.Stderr = outputTo(out, in.PTY != nil, func() bool {
		select {
		case printed <- struct{}{}:
		default:
		}
		select {
		case <-announced:
			return true
		case <-ctx.Done():
			return false
		}
	})
	task, _, err := s.Client.Start(ctx, action, o)
	if err != nil {
		return err
	}
	if in.PTY == nil && in.Stdin != nil && !*in.Stdin {
		go closeInput(context.WithoutCancel(ctx), s, task.Handle())
	}
	var result *client.Result
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		result, err = task.Wait(ctx)
	}()

	pid, pidErr := awaitPid(ctx, s, o.ID, printed, ended)
	if pidErr != nil {
		return pidErr
	}
	select {
	case <-ended:
		if err != nil {
			return startFailure(err)
		}
	default:
	}
	if err := announce(out, pid); err != nil {
		return err
	}
	close(announced)
	<-ended
	return finish(out, result, err)
}

// startFailure keeps a missing folder from reading as a missing sandbox.
func startFailure(err error) error {
	if wire.CodeOf(err) == wire.CodeNotFound {
		return failure(http.StatusBadRequest, "%v", err)
	}
	return err
}

// closeInput fails only if the job has ended already, or the fleet is down, which its result will say.
func closeInput(ctx context.Context, s *sandbox, handle string) {
	ctx, cancel := context.WithTimeout(ctx, wire.DefaultStartDeadline)
	defer cancel()
	if task, err := s.Client.Task(handle, nil, nil); err == nil {
		_ = task.CloseInput(ctx)
	}
}

// awaitPid gives a process that ended before it was seen a number that no real one can have.
func awaitPid(ctx context.Context, s *sandbox, id string, printed, ended <-chan struct{}) (int, error) {
	const beyondPids = 1 << 22
	unseen, ran := beyondPids+mathrand.N(1<<30), false
	for wait := 5 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		select {
		case <-ended:
			return unseen, nil
		case <-printed:
			ran = true
		case <-time.After(wait):
		}
		jobs, err := s.Client.Jobs(ctx, s.options())
		if err != nil {
			return 0, err
		}
		switch i := slices.IndexFunc(jobs, func(j client.Job) bool { return j.ID == id }); {
		case i >= 0 && jobs[i].Pid != 0:
			return jobs[i].Pid, nil
		case i < 0 && ran: // and its end waits for its output to be taken
			return unseen, nil
		}
	}
}

func finish(out *processStream, r *client.Result, err error) error {
	switch {
	case err != nil:
		return startFailure(err)
	case r.Status == wire.StatusTimedOut:
		return failure(http.StatusGatewayTimeout, "the process was killed at its timeout")
	}
	end := &e2bapi.End{ExitCode: r.ExitCode, Exited: true, Status: fmt.Sprint("exit status ", r.ExitCode)}
	if r.Status == wire.StatusCancelled {
		end = &e2bapi.End{ExitCode: -1, Status: "the sandbox was killed or paused, or reached its timeout"}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
		for _, notice := range r.Notices {
			end.Error += fmt.Sprintf("; %s: %s", notice.Code, notice.Message)
		}
	}
	return out.send(e2bapi.ProcessReply{Event: e2bapi.Event{End: end}})
}

// reconnect follows a process from now on.
func reconnect(ctx context.Context, s *sandbox, in *e2bapi.Order, out *processStream) error {
	job, err := findProcess(ctx, s, in.Process)
	if err != nil {
		return err
	}
	var caughtUp atomic.Bool
	stdout, stderr := outputTo(out, job.Op == wire.OpShell, caughtUp.Load)
	task, err := s.Client.Task(job.Task, stdout, stderr)
	if err != nil {
		return err
	}
	if _, _, err := task.Logs(ctx, wire.Offsets{}); err != nil && wire.CodeOf(err) != wire.CodeOutputLost { // what came before is not sent
		return err
	}
	if err := announce(out, job.Pid); err != nil {
		return err
	}
	caughtUp.Store(true)
	result, err := task.Wait(ctx)
	return finish(out, result, err)
}

// runningProcesses lists those that have started, and not ended.
func runningProcesses(ctx context.Context, s *sandbox) ([]client.Job, error) {
	jobs, err := s.Client.Jobs(ctx, s.options())
	return slices.DeleteFunc(jobs, func(j client.Job) bool { return j.Pid == 0 || !strings.HasPrefix(j.ID, processPrefix) }), err
}

func selectorOf(j client.Job) e2bapi.Selector {
	_, tag, _ := strings.Cut(strings.TrimPrefix(j.ID, processPrefix), ".")
	return e2bapi.Selector{Pid: j.Pid, Tag: tag}
}

func findProcess(ctx context.Context, s *sandbox, wanted e2bapi.Selector) (client.Job, error) {
	jobs, err := runningProcesses(ctx, s)
	if err != nil {
		return client.Job{}, err
	}
	for _, j := range jobs {
		if j.Pid == wanted.Pid || wanted.Tag != "" && selectorOf(j).Tag == wanted.Tag {
			return j, nil
		}
	}
	return client.Job{}, failure(http.StatusNotFound, "no running process has that pid or tag")
}

func listProcesses(ctx context.Context, s *sandbox, _ *e2bapi.Empty) (*e2bapi.Processes, error) {
	jobs, err := runningProcesses(ctx, s)
	var out e2bapi.Processes
	for _, j := range jobs {
		process := e2bapi.Process{Selector: selectorOf(j)}
		if len(j.Argv) > 0 {
			process.Config = e2bapi.Program{Cmd: j.Argv[0], Args: j.Argv[1:]}
		}
		out.Processes = append(out.Processes, process)
	}
	return &out, err
}
