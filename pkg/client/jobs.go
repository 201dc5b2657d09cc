package client

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// startPatience is how long Do waits to see a background job start, or be refused.
const startPatience = 2 * time.Second

func (t *Task) awaitStart(ctx context.Context, watch *queue.Watch) (*Result, error) {
	briefly, stop := context.WithTimeout(ctx, startPatience)
	defer stop()
	if stored, _ := t.await(briefly, watch, false, stop); stored != nil {
		return t.wait(ctx, watch, true)
	}
	return t.pending(), nil
}

// A Job is a background job, a shell or a forwarded port that has not ended.
type Job struct {
	ID string `json:"id"`
	// Task is the handle for Client.Task.
	Task    string  `json:"task"`
	Session string  `json:"session"`
	Op      wire.Op `json:"op"`
	// Command is the start of its command or source, or its port.
	Command string `json:"command"`
	// Pid is its process's in the sandbox, and zero while it waits for its turn.
	Pid    int       `json:"pid"`
	Issued time.Time `json:"issued"`
}

// Jobs lists the Jobs of the session that the options name, oldest first.
func (c *Client) Jobs(ctx context.Context, o Options) ([]Job, error) {
	t, _, err := c.Start(ctx, Action{request: wire.ExecutionRequest{Op: wire.OpJobs}}, Options{Profile: o.Profile, Session: o.Session, User: o.User, Groups: o.Groups})
	if err != nil {
		return nil, err
	}
	result, err := t.Wait(ctx)
	jobs := make([]Job, len(result.jobs))
	for i, info := range result.jobs {
		ref := t.ref
		ref.session, ref.id, ref.issued, ref.hash, ref.forgery = info.Session, info.ID, info.Issued, info.Request[:], queue.SlotOf(info.Message)
		jobs[i] = Job{ID: info.ID, Task: ref.handle(), Session: info.Session, Op: info.Op, Command: info.Command, Pid: info.Pid, Issued: info.Issued.Time().UTC()}
	}
	return jobs, err
}

// order sends a request about the task's job, which does not wait for the session's turn.
func (t *Task) order(ctx context.Context, r wire.ExecutionRequest, stdout, stderr io.Writer) (*Result, error) {
	r.Profile, r.User, r.Session, r.Target, r.TargetHash = t.ref.profile, t.ref.user, t.ref.session, t.ref.id, t.ref.hash
	order := &Task{client: t.client, op: r.Op, stdout: stdout, stderr: stderr}
	err := r.Validate()
	if err == nil {
		order.ref, order.message, err = t.client.seal(newID(), t.ref.mode, &r, wire.DefaultStartDeadline)
	}
	if err != nil {
		return order.refusal(err)
	}
	return order.submitAndWait(ctx, false)
}

func (t *Task) steer(ctx context.Context, r wire.ExecutionRequest) error {
	result, err := t.order(ctx, r, nil, nil)
	if err == nil && result.Status != wire.StatusCompleted {
		return wire.Errorf(wire.CodeInvalidRequest, "the %s ended as %s, and may have been done in part; the job may not be reading", r.Op, result.Status)
	}
	return err
}

// Signal sends one of wire.Signals, such as "TERM", to the job's process group, once the job has started.
func (t *Task) Signal(ctx context.Context, name string) error {
	return t.steer(ctx, wire.ExecutionRequest{Op: wire.OpSignal, Signal: strings.TrimPrefix(strings.ToUpper(name), "SIG")})
}

// Write adds to a background job's stdin. It waits while the job does not read, up to the profile's timeout.
func (t *Task) Write(ctx context.Context, input []byte) error {
	for part := range slices.Chunk(input, wire.MaxInlineBytes) {
		if err := t.steer(ctx, wire.ExecutionRequest{Op: wire.OpWrite, Input: part}); err != nil {
			return err
		}
	}
	return nil
}

// CloseInput ends a background job's stdin.
func (t *Task) CloseInput(ctx context.Context) error {
	return t.steer(ctx, wire.ExecutionRequest{Op: wire.OpWrite, Close: true})
}

// Resize changes the size of a Shell's terminal.
func (t *Task) Resize(ctx context.Context, size wire.Terminal) error {
	return t.steer(ctx, wire.ExecutionRequest{Op: wire.OpResize, Terminal: &size})
}

// Logs does not wait for the job. It is Poll with only the output from some
// offsets on, which a pending result has too, and returns the offsets to go on from.
// The Task's writers get all of it, and a later Wait gives them the rest.
//
// A background job's sandbox keeps the last 64 MiB of each stream. Of another job there is what a result would hold.
func (t *Task) Logs(ctx context.Context, from wire.Offsets) (*Result, wire.Offsets, error) {
	var stored *wire.Result
	if err := t.client.persist(ctx, askPatience, func() (err error) {
		stored, _, err = t.fetch(ctx)
		return err
	}); err != nil {
		result, err := t.failure(err)
		return result, from, err
	}
	result := t.pending()
	if stored != nil {
		result = t.result(stored)
		if err := t.fetchOutputs(ctx, stored, result); err != nil {
			failure, err := t.failure(err)
			return failure, from, err
		}
	}
	if stored == nil || hasGap(stored.Stdout, from.Stdout) || hasGap(stored.Stderr, from.Stderr) {
		read, err := t.order(ctx, wire.ExecutionRequest{Op: wire.OpLogs, From: &from}, t.stdout, t.stderr)
		switch {
		case err == nil:
			return t.withOutput(result, read, from)
		case read.Status != wire.StatusRefused, stored == nil && wire.CodeOf(err) != wire.CodeNotFound:
			failure, err := t.failure(err)
			return failure, from, err
		}
	}
	stored = cmp.Or(stored, &wire.Result{})
	var read Result
	read.Stdout, read.StdoutDropped = replay(stored.Stdout, from.Stdout, t.stdout)
	read.Stderr, read.StderrDropped = replay(stored.Stderr, from.Stderr, t.stderr)
	read.StdoutLost, read.StderrLost = read.StdoutDropped, read.StderrDropped
	return t.withOutput(result, &read, from)
}

func hasGap(o *wire.Output, from int64) bool {
	return o != nil && o.Dropped > 0 && from < int64(len(o.Head))+o.Dropped
}

// replay returns what a result holds of a stream from an offset on, and also writes it to w if there is one.
func replay(o *wire.Output, from int64, w io.Writer) (kept []byte, dropped int64) {
	var buf bytes.Buffer
	l := lane{w: &buf, next: from}
	if l.complete(o); w != nil && buf.Len() > 0 {
		_, _ = w.Write(buf.Bytes()) // the caller has it in the result too
	}
	return buf.Bytes(), l.lost
}

func (t *Task) withOutput(r, read *Result, from wire.Offsets) (*Result, wire.Offsets, error) {
	r.Stdout, r.StdoutDropped, r.StdoutLost = read.Stdout, read.StdoutDropped, read.StdoutLost
	r.Stderr, r.StderrDropped, r.StderrLost = read.Stderr, read.StderrDropped, read.StderrLost
	t.from = wire.Offsets{Stdout: from.Stdout + int64(len(r.Stdout)) + r.StdoutDropped, Stderr: from.Stderr + int64(len(r.Stderr)) + r.StderrDropped}
	return r, t.from, r.Err()
}
