package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The defaults of the extensions block.
const (
	defaultModuleMB, defaultExtensionMB = 10, 256
	defaultExtensionTimeout             = 30 * time.Second
)

// wireExtensions hands the extension package its store. stop comes after the last request.
func (w *Worker) wireExtensions(ctx context.Context, conn *queue.Conn) (stop func(), err error) {
	settings := w.options.Config.parsed.Extensions
	if w.registry = (extension.Registry{Store: conn.Extensions(), Trust: w.creds.Trust}); !settings.Enabled {
		return func() {}, nil
	}
	w.extensions, err = extension.NewRuntime(ctx, w.registry, cmp.Or(settings.MemoryMB, defaultExtensionMB), w.log)
	return func() { _ = w.extensions.Close() }, err
}

// invoke is attempt for an extension. It runs in this process, so no successor can collect it.
func (s *session) invoke(ctx context.Context, j *job, state queue.State) (queue.State, error) {
	if state.Claim != nil && j.afterLoss(state.Claim) != nil {
		return s.conclude(ctx, j, state, interrupted(wire.CodeSessionUnavailable, "the worker ended while it ran the extension"), nil)
	}
	refusal, err := s.readyToInvoke(ctx, j)
	var build *extension.Build
	if refusal == nil && err == nil {
		build, err = s.registry.Approved(ctx, j.place.Tenant, j.request.Extension)
		if why, ok := errors.AsType[*wire.Error](err); ok {
			refusal, err = why, nil
		}
	}
	if refusal != nil || err != nil {
		return s.conclude(ctx, j, state, unstarted(refusal, state), err)
	}
	state, won, err := s.queue.Swap(ctx, j.place, j.slot, state, queue.State{Claim: s.newClaim(j.ticket, state)})
	if !won {
		return state, err
	}
	if err := s.queue.AwaitLease(ctx); err != nil {
		return state, err
	}
	return s.conclude(ctx, j, state, s.runExtension(ctx, j, build), context.Cause(ctx))
}

func (s *session) readyToInvoke(ctx context.Context, j *job) (*wire.Error, error) {
	if j.refusal != nil {
		return j.refusal, nil
	}
	err := s.awaitShare(ctx, j)
	if err == nil {
		err = s.awaitConcurrency(ctx, j)
	}
	if err == nil {
		err = j.pinIfNeeded(ctx)
	}
	if err != nil {
		return nil, err
	}
	if refusal := s.authorize(ctx, j.profile, j); refusal != nil {
		return refusal, context.Cause(ctx)
	}
	return s.recheck(ctx, j.ticket)
}

func (s *session) runExtension(ctx context.Context, j *job, build *extension.Build) *wire.Result {
	defer j.step("sandyard.run").End()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		select {
		case <-j.cancelled.done:
		case <-s.halting:
		case <-ctx.Done():
		}
	}()
	settings, outside := s.options.Config.parsed.Extensions, &outside{job: j}
	call := extension.Call{Input: j.request.Input, Timeout: min(j.timeout, cmp.Or(settings.Timeout, defaultExtensionTimeout)), World: outside}
	var o extension.Outcome
	s.away(func() { o = s.extensions.Invoke(ctx, build, call) })
	_, _ = j.stdout.WriteAt(o.Stdout, 0)
	_, _ = j.stderr.WriteAt(o.Stderr, 0)

	result := resultOfCall(o, build)
	for _, end := range outside.ends {
		result.Notices = append(result.Notices, end()...)
	}
	if result.Notices = result.Notices[:min(len(result.Notices), 16)]; o.OutOfMemory {
		result.Notices = append(result.Notices, wire.Notice{
			Code:    wire.NoticeOutOfMemory,
			Message: fmt.Sprintf("the extension asked for more than its %d MiB of memory (extensions.memory_mb)", cmp.Or(settings.MemoryMB, defaultExtensionMB)),
		})
	}
	return result
}

func resultOfCall(o extension.Outcome, b *extension.Build) *wire.Result {
	result := &wire.Result{Status: o.Status, ExitCode: o.Code, Error: o.Error, Duration: wire.MillisOf(o.Duration)}
	if b != nil {
		result.Extensions = []wire.ExtensionInfo{b.Info()}
	}
	return result
}

// outside is the extension.World of one job.
type outside struct {
	job  *job
	ends []func() []wire.Notice
}

// Transport makes a broker of the grants alone. Of the profile it takes only the private ranges.
func (o *outside) Transport(routes, secrets []string) (http.RoundTripper, error) {
	s, p := o.job.session, o.job.profile
	c := egress.Config{Mode: egress.Allowlist, AllowPrivate: p.config.Policy.NetworkAllowPrivate, Secret: s.creds.FleetSecret}
	for _, route := range routes {
		host, _, _ := strings.Cut(route, "/")
		c.Allow = append(c.Allow, egress.Allowed{Host: host, Rule: extension.CapabilityHTTP + route})
	}
	for _, name := range secrets {
		secret, known := s.options.Config.parsed.Extensions.Secrets[name]
		if !known {
			return nil, wire.Errorf(wire.CodePolicyUnenforceable, "secret:%s has been granted, but this worker's extensions.secrets lacks it", name)
		}
		c.Credentials = append(c.Credentials, egress.Credential(*secret))
	}
	if err := s.addCompanyEgress(&c); err != nil {
		return nil, err
	}
	broker, err := egress.New(c)
	if err != nil {
		return nil, err
	}
	scope := s.scopeOf(broker, p)
	transport, closeIdle, err := scope.Transport(routes)
	if err == nil {
		end := scope.BeginJob()
		o.ends = append(o.ends, func() []wire.Notice {
			closeIdle()
			return end()
		})
	}
	return transport, err
}

// Nested audits a call under the request that began the chain.
func (o *outside) Nested(name string, b *extension.Build, outcome extension.Outcome) {
	j, s := o.job, o.job.session
	r := audit.Record{Time: time.Now(), Tenant: j.place.Tenant, Agent: j.place.Agent, Scope: j.place.Scope.String(), Request: j.hash.String(), Worker: s.node}
	r.SetHeading(j.heading)
	r.Op, r.Extension = audit.OpNestedInvoke, fmt.Sprintf("%.48s", name)
	r.SetOutcome(resultOfCall(outcome, b))
	if line := r.Line(); s.mayAudit(j.place, len(line)) {
		s.queue.Audit(j.place, line, nil)
	}
}
