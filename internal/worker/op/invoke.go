package op

import (
	"context"
	"fmt"
	"net/http"

	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxEgressNotices is how many of the broker's notices one call's result has.
const maxEgressNotices = 16

// An invoke runs an extension. That happens in the worker's own process, so no successor can collect it.
type invoke struct {
	job.Defaults
	job   *job.Job
	build *extension.Build
	// endTransports each close a way out that the extension was given, and return the broker's notices.
	endTransports []func() []wire.Notice
}

func newInvoke(j *job.Job) job.Operation { return &invoke{job: j} }

func (i *invoke) Prepare(ctx context.Context) (err error) {
	i.build, err = i.job.Services.Registry.Approved(ctx, i.job.Request.Place.Tenant, i.job.Request.Body.Extension)
	return err
}

func (i *invoke) Recover(context.Context) (job.Outcome, error) {
	if i.job.MayRunAgain() {
		return job.Outcome{Next: job.Prepare}, nil
	}
	return job.Interrupted(wire.CodeSessionUnavailable, "the worker ended while it ran the extension"), nil
}

func (i *invoke) Run(ctx context.Context) (job.Outcome, error) {
	j, settings := i.job, i.job.Services.Config.Extensions
	defer j.Report.StartSpan("sandyard.run").End()
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		_ = event.Await(running, j.Entry.Cancelled(), j.Services.Host.Halting.Done())
	}()
	outcome := j.Services.Runtime.Invoke(running, i.build, extension.Call{Input: j.Request.Body.Input, Timeout: min(j.Request.Timeout, settings.Timeout), World: i})

	result := resultOfCall(outcome, i.build)
	result.Stdout, result.Stderr = outputOf(outcome.Stdout), outputOf(outcome.Stderr)
	for _, end := range i.endTransports {
		result.Notices = append(result.Notices, end()...)
	}
	result.Notices = result.Notices[:min(len(result.Notices), maxEgressNotices)]
	if outcome.OutOfMemory {
		result.Notices = append(result.Notices, wire.Notice{
			Code:    wire.NoticeOutOfMemory,
			Message: fmt.Sprintf("the extension asked for more than its %d MiB of memory (extensions.memory_mb)", settings.MemoryMB),
		})
	}
	return job.Done(result), context.Cause(ctx)
}

func outputOf(printed []byte) *wire.Output {
	capture := process.NewCapture(wire.MaxOutputBytes)
	_, _ = capture.WriteAt(printed, 0) // it never fails
	return capture.Output()
}

func resultOfCall(o extension.Outcome, b *extension.Build) *wire.Result {
	result := &wire.Result{Status: o.Status, ExitCode: o.Code, Error: o.Error, Duration: wire.MillisOf(o.Duration)}
	if b != nil {
		result.Extensions = []wire.ExtensionInfo{b.Info()}
	}
	return result
}

// Transport implements extension.World, with a broker of the grants alone.
func (i *invoke) Transport(routes, secrets []string) (http.RoundTripper, error) {
	p := i.job.Request.Profile
	broker, err := i.job.Services.Host.Profiles.ExtensionBroker(p, routes, secrets)
	if err != nil {
		return nil, err
	}
	scope := broker.Scope(i.job.Session.Egress(p))
	transport, closeIdle, err := scope.Transport(routes)
	if err != nil {
		return nil, err
	}
	end := scope.BeginJob()
	i.endTransports = append(i.endTransports, func() []wire.Notice {
		closeIdle()
		return end()
	})
	return transport, nil
}

// Nested implements extension.World.
func (i *invoke) Nested(name string, b *extension.Build, outcome extension.Outcome) {
	i.job.Services.Reporter.Auditor.NestedInvoke(i.job.Request, fmt.Sprintf("%.48s", name), resultOfCall(outcome, b))
}
