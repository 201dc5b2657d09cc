package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// NoExitCode is the ExitCode of a Result that has none.
const NoExitCode = -1

// A Result says what became of a request. As JSON it is what `submit --json` prints.
type Result struct {
	ID, Session string
	// Task is the handle for Client.Task. It is empty if the request was never sent.
	Task string
	// Repeated says that an earlier request had this one's ID. This one ran nothing, and the result is the earlier one's.
	Repeated bool

	Status wire.Status
	// ExitCode is the program's, or NoExitCode. It is zero only if Status is completed.
	ExitCode int
	// Stdout and Stderr hold up to 256 KiB each. Of more they hold the beginning
	// and the end, and StdoutDropped and StderrDropped count the bytes between.
	Stdout, Stderr               []byte
	StdoutDropped, StderrDropped int64
	// StdoutLost and StderrLost count the bytes that Options.Stdout and Options.Stderr did not get.
	StdoutLost, StderrLost int64
	// Entries answers List and Stat.
	Entries []wire.FileEntry
	// Outputs are what code in a context showed.
	Outputs []wire.Display
	// Exception is what such code raised and did not catch. Workers below protocol 7 leave it out.
	Exception *wire.Exception
	// Extension is the build that was promoted or invoked.
	Extension *wire.ExtensionInfo
	// Snapshot is the one that the request made, or acted on. After a Restore it holds the files that were replaced.
	Snapshot *Snapshot
	// Snapshots answers a batch line that asks for the list.
	Snapshots []Snapshot
	// Forks has the result for each new session of a Fork.
	Forks []*Result

	// Image is the one that the job ran in, with its digest. It is empty unless the worker pulled one.
	Image string

	Duration time.Duration
	Worker   string
	Notices  []wire.Notice
	// Error is set if Status is refused, failed or interrupted, and on a pending result whose wait was broken off.
	Error *wire.Error

	jobs  []wire.JobInfo
	turn  *wire.Turn
	cause error // of Error, if that arose on this side
}

// Err returns Error as an error, or nil. If a reader or writer of the caller's failed, errors.Is finds its error too.
func (r *Result) Err() error {
	switch {
	case r.Error == nil:
		return nil
	case r.cause == nil, errors.Is(r.Error, r.cause):
		return r.Error
	}
	return &causedError{r.Error, r.cause}
}

func (r *Result) clearStdout() { r.Stdout, r.StdoutDropped = nil, 0 }

// fill copies a stored result into r, and returns r.
func (r *Result) fill(stored *wire.Result) *Result {
	r.Status, r.Duration, r.Worker, r.Image = stored.Status, stored.Duration.Duration(), stored.Worker, stored.Image
	if stored.Status == wire.StatusCompleted || stored.ExitCode != 0 {
		r.ExitCode = stored.ExitCode
	}
	r.Notices, r.Error, r.Outputs, r.Exception = stored.Notices, stored.Error, stored.Outputs, stored.Exception
	r.jobs, r.turn = stored.Jobs, stored.Turn
	if len(stored.Extensions) > 0 {
		r.Extension = &stored.Extensions[0]
	}
	if stored.Snapshot != nil {
		r.Snapshot = &Snapshot{*stored.Snapshot}
	}
	if o := stored.Stdout; o != nil {
		r.Stdout, r.StdoutDropped = slices.Concat(o.Head, o.Tail), o.Dropped
	}
	if o := stored.Stderr; o != nil {
		r.Stderr, r.StderrDropped = slices.Concat(o.Head, o.Tail), o.Dropped
	}
	return r
}

// MarshalJSON gives output as text, and if it is not UTF-8 also exactly, in base64.
func (r Result) MarshalJSON() ([]byte, error) {
	out := struct {
		ID            string              `json:"id"`
		Task          string              `json:"task"`
		Session       string              `json:"session"`
		Repeated      bool                `json:"repeated,omitempty"`
		Status        wire.Status         `json:"status"`
		ExitCode      *int                `json:"exit_code"` // null if no program ended
		Stdout        string              `json:"stdout"`
		Stderr        string              `json:"stderr"`
		StdoutBase64  []byte              `json:"stdout_base64,omitempty"`
		StderrBase64  []byte              `json:"stderr_base64,omitempty"`
		StdoutDropped int64               `json:"stdout_dropped"`
		StderrDropped int64               `json:"stderr_dropped"`
		Entries       []wire.FileEntry    `json:"entries,omitzero"`
		Outputs       []wire.Display      `json:"outputs,omitempty"`
		Exception     *wire.Exception     `json:"exception,omitempty"`
		Extension     *wire.ExtensionInfo `json:"extension,omitempty"`
		Snapshot      *Snapshot           `json:"snapshot,omitempty"`
		Snapshots     []Snapshot          `json:"snapshots,omitzero"`
		Forks         []*Result           `json:"forks,omitempty"`
		Image         string              `json:"image,omitempty"`
		Duration      int64               `json:"duration_ms"`
		Worker        string              `json:"worker"`
		Notices       []wire.Notice       `json:"notices"`
		Error         *wire.Error         `json:"error,omitempty"`
	}{
		ID: r.ID, Task: r.Task, Session: r.Session, Repeated: r.Repeated, Status: r.Status,
		Stdout: string(r.Stdout), Stderr: string(r.Stderr), StdoutBase64: unlessText(r.Stdout), StderrBase64: unlessText(r.Stderr),
		StdoutDropped: r.StdoutDropped, StderrDropped: r.StderrDropped, Entries: r.Entries, Outputs: r.Outputs, Image: r.Image,
		Snapshot: r.Snapshot, Snapshots: r.Snapshots, Forks: r.Forks,
		Exception: r.Exception, Extension: r.Extension, Duration: r.Duration.Milliseconds(), Worker: r.Worker, Notices: append([]wire.Notice{}, r.Notices...), Error: r.Error,
	}
	if r.Status == wire.StatusCompleted || r.ExitCode > 0 {
		out.ExitCode = &r.ExitCode
	}
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(out)
	return bytes.TrimSpace(buf.Bytes()), err
}

func unlessText(b []byte) []byte {
	if utf8.Valid(b) {
		return nil
	}
	return b
}
