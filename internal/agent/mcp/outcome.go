package mcp

import (
	"context"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The notices that only these tools give.
const (
	noticeNoContext   wire.NoticeCode = "context_unavailable"
	noticeNothingKept wire.NoticeCode = "nothing_kept"
	noticeOutputsCut  wire.NoticeCode = "outputs_left_out"
)

// An outcome is what a model is told of a job.
type outcome struct {
	Status        wire.Status   `json:"status"                   jsonschema:"pending, completed (with any exit code), timed_out, cancelled, refused (nothing ran), failed or interrupted (it may have run)"`
	Message       string        `json:"message"                  jsonschema:"What happened, and what to do next."`
	ExitCode      *int          `json:"exit_code,omitempty"      jsonschema:"Absent until a program has ended."`
	Stdout        string        `json:"stdout"`
	Stderr        string        `json:"stderr"`
	StdoutDropped int64         `json:"stdout_dropped,omitempty" jsonschema:"How many bytes were left out of the middle."`
	StderrDropped int64         `json:"stderr_dropped,omitempty" jsonschema:"How many bytes were left out of the middle."`
	Value         string        `json:"value,omitempty"          jsonschema:"The value of the code's last expression."`
	Outputs       []output      `json:"outputs,omitempty"        jsonschema:"The tables, figures and other things that the code showed."`
	Notices       []wire.Notice `json:"notices,omitempty"`
	Error         *wire.Error   `json:"error,omitempty"`
	Duration      int64         `json:"duration_ms"`
	Task          string        `json:"task_id,omitempty"        jsonschema:"For check_sandbox_task and cancel_sandbox_task."`
	WaitsFor      string        `json:"waits_for,omitempty"      jsonschema:"The earlier task that keeps this one from starting."`
	Session       string        `json:"sandbox_session_id"`
	Profile       string        `json:"profile,omitempty"`
	Snapshot      string        `json:"snapshot_id,omitempty"    jsonschema:"For restore_sandbox."`

	images []sdk.Content
	// These replace the usual words for a job that has succeeded, or is pending.
	ifDone, ifPending string
}

func newOutcome(r *client.Result) outcome {
	stdout, stderr := outputExcerpt(r.Stdout, r.StdoutDropped, maxStreamBytes), outputExcerpt(r.Stderr, r.StderrDropped, maxStreamBytes)
	o := outcome{
		Status: r.Status, Stdout: stdout.text(""), Stderr: stderr.text(""), StdoutDropped: stdout.omitted, StderrDropped: stderr.omitted,
		Notices: r.Notices, Error: r.Error, Duration: r.Duration.Milliseconds(), Task: r.Task, Session: r.Session,
	}
	if r.Status == wire.StatusCompleted || r.ExitCode > 0 {
		o.ExitCode = &r.ExitCode
	}
	if r.Snapshot != nil {
		o.Snapshot, o.ifDone = r.Snapshot.ID, describeCheckpoint(r)
	}
	o.show(r.Outputs)
	return o
}

// outcome is newOutcome for a job whose place is known.
func (p place) outcome(r *client.Result) outcome {
	o := newOutcome(r)
	o.Profile = p.profile.Name
	if p.profile.Scope == wire.PerCall && r.Error == nil {
		o.notice(noticeNothingKept, "this profile has a new sandbox for each call, so no files or variables are kept")
	}
	return o
}

// unsupported reports whether nothing ran because the sandbox or its worker lacks a feature.
func (o *outcome) unsupported() bool {
	return o.Status == wire.StatusRefused && o.Error != nil && (o.Error.Code == wire.CodeUnsupportedProtocol || o.Error.Code == wire.CodeCapabilityUnsupported)
}

func (o *outcome) notice(code wire.NoticeCode, format string, args ...any) {
	o.Notices = append(o.Notices, wire.Notice{Code: code, Message: fmt.Sprintf(format, args...)})
}

// conclude completes an outcome that a tool is about to answer with.
func (o *outcome) conclude(ctx context.Context, c *call) {
	if o.Status == wire.StatusPending && o.Error == nil && o.Stdout == "" && o.Stderr == "" {
		o.WaitsFor = c.taskAhead(ctx, o.Task)
	}
	o.Message = o.headline()
}

func (o outcome) present() *sdk.CallToolResult {
	var b strings.Builder
	b.WriteString(o.headline() + "\n")
	section := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&b, "[%s]\n%s\n", title, strings.TrimSuffix(body, "\n"))
		}
	}
	section("stdout", o.Stdout)
	section("stderr", o.Stderr)
	section("value", o.Value)
	for _, shown := range o.Outputs {
		section(shown.Mime, shown.Text)
	}
	for _, notice := range o.Notices {
		section("notice: "+string(notice.Code), notice.Message)
	}
	result := text(strings.TrimSuffix(b.String(), "\n"))
	result.Content, result.IsError = append(result.Content, o.images...), o.Error != nil
	return result
}

func (o outcome) headline() string {
	switch {
	case o.Status == wire.StatusPending && o.Error != nil:
		return explain(advise(o.Error, "Pending: the sandbox is out of reach, and the job may still complete. Call check_sandbox_task shortly, before you submit the job again. "+
			"If this lasts, tell the user.\ntask_id: "+o.Task))
	case o.Status == wire.StatusInterrupted && o.Error != nil:
		return explain(advise(o.Error, "The job may have run, in part or in full. Check its effects before you submit it again."))
	case o.Error != nil:
		return explain(o.Error)
	case o.WaitsFor != "":
		return "Pending: the job has not started, since a session runs one call at a time. It waits for the task " + o.WaitsFor + ". Do not submit it again: " +
			"call check_sandbox_task for its result, or first end that earlier task with cancel_sandbox_task.\ntask_id: " + o.Task
	case o.Status == wire.StatusPending && o.ifPending != "":
		return o.ifPending + "\ntask_id: " + o.Task
	case o.Status == wire.StatusPending:
		return "Pending: the job has not finished, and goes on. Do not submit it again: call check_sandbox_task for its result.\ntask_id: " + o.Task
	case o.Status == wire.StatusTimedOut:
		return "Timed out: the job was stopped at its time limit. Do less at once, or use start_background_job."
	case o.Status == wire.StatusCancelled:
		return "Cancelled."
	case o.ExitCode == nil:
		return "Status: " + string(o.Status)
	case *o.ExitCode == 0 && o.ifDone != "":
		return o.ifDone
	}
	return fmt.Sprintf("Completed with exit code %d.", *o.ExitCode)
}
