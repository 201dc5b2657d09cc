package worker

import (
	"bytes"
	"cmp"
	"io"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A job is a ticket whose turn has come.
type job struct {
	*ticket
	session *session

	stdout, stderr     *process.Capture
	channel            *jobChannel
	intake             *intake // of a promotion
	endEgress          func() []wire.Notice
	share, concurrency *pass // through the tenant's gate, and the worker's
	counted            bool  // as running
	unpin              func()
	endDisplayTurn     func()

	began    time.Time // zero until an attempt has been claimed or found
	deadline time.Time
	backstop time.Time
	// overran says that the sandbox must be restarted, the job being out of hand.
	overran bool
	// overDisk says that it was cancelled because the session went over disk_mb.
	overDisk bool
}

func (s *session) newJob(t *ticket) *job {
	j := &job{ticket: t, session: s, endDisplayTurn: func() {}}
	j.resetOutput()
	return j
}

func (j *job) resetOutput() {
	j.stdout, j.stderr = process.NewCapture(wire.MaxOutputBytes), process.NewCapture(wire.MaxOutputBytes)
}

// begin starts the clocks of an attempt.
func (j *job) begin(timeout time.Duration) {
	j.began = time.Now()
	j.deadline = j.began.Add(timeout)
	j.backstop = j.deadline.Add(backstopGrace)
}

// finish frees what the job holds. Readers may go on with its output for a while.
func (j *job) finish() {
	j.egressNotices()
	j.leaveGates()
	j.endDisplayTurn()
	if j.channel != nil {
		j.channel.finish(max(j.stdout.Size(), j.stderr.Size()) > wire.MaxOutputBytes)
	}
	if j.unpin != nil {
		j.unpin()
	}
	if !j.began.IsZero() {
		j.session.span(j.ticket).End() // if a successor is to store the result
	}
}

// forSandbox describes the job to its provider.
func (j *job) forSandbox() providers.Job {
	out := providers.Job{
		Seq: j.seq, ID: j.id, Request: j.request, As: j.profile.identity(j.request), Timeout: j.deadline.Sub(j.began), Cancel: j.cancelled.done,
		Stdout: &j.channel.stdout, Stderr: &j.channel.stderr,
		KeptOutputBytes: j.keptOutputRoom(), AwaitDisplayRoom: func() { j.awaitDisplayTurn(j.session.ctx) },
	}
	if j.aside {
		out.Started, out.Unsettled = j.freeTurn, j.session.unsettledAsides()
	}
	switch {
	case j.request == nil: // an earlier owner started what this worker cannot read
		out.Request = &wire.ExecutionRequest{Op: j.heading.Op}
	case j.request.Op == wire.OpPromote:
		j.intake = &intake{ceiling: cmp.Or(j.session.options.Config.parsed.Extensions.MaxModuleMB, defaultModuleMB) << 20, stop: j.cancelled.set}
		out.Request, out.Stdout = &wire.ExecutionRequest{Op: wire.OpGet, Path: j.request.Path}, j.intake
	case j.request.StreamInput:
		out.Input = j.channel.input
	case len(j.request.Input) > 0 && j.request.Op != wire.OpWrite:
		out.Input = func(offset int64) io.ReadCloser {
			return io.NopCloser(bytes.NewReader(j.request.Input[min(max(offset, 0), int64(len(j.request.Input))):]))
		}
	}
	return out
}
