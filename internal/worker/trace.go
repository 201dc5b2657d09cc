package worker

import (
	"context"
	"maps"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	traceHeader = "traceparent"
	// traceVariable is where programs in a sandbox find the span that they run under.
	traceVariable = "TRACEPARENT"
)

// span returns the span of a request's life on this worker, which began when it arrived.
func (m *member) span(t *ticket) trace.Span {
	t.traced.Do(func() {
		ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceHeader: t.hints.Trace})
		_, t.span = m.tracer.Start(ctx, "sandyard.request", trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(t.arrived))
	})
	return t.span
}

// step starts the span of one part of a job.
func (j *job) step(name string) trace.Span {
	_, span := j.session.tracer.Start(trace.ContextWithSpan(context.Background(), j.session.span(j.ticket)), name)
	return span
}

func (m *member) endSpan(t *ticket, result *wire.Result) {
	span := m.span(t)
	if !span.IsRecording() {
		return
	}
	defer span.End()
	span.SetAttributes(
		attribute.String("sandyard.tenant", t.place.Tenant), attribute.String("sandyard.agent", t.place.Agent),
		attribute.String("sandyard.scope", t.place.Scope.String()), attribute.String("sandyard.node", m.node),
		attribute.String("sandyard.status", string(result.Status)), attribute.Int("sandyard.exit_code", result.ExitCode))
	if r := t.request; r != nil {
		span.SetAttributes(attribute.String("sandyard.operation", string(r.Op)), attribute.String("sandyard.profile", r.Profile))
	}
	if result.Error != nil {
		span.SetStatus(codes.Error, string(result.Error.Code))
	}
}

// under returns a request whose program finds span in its environment, unless it sets the variable itself.
func under(span trace.Span, r *wire.ExecutionRequest) *wire.ExecutionRequest {
	if !span.SpanContext().IsValid() || r.Op != wire.OpRun && r.Op != wire.OpCode {
		return r
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), span), carrier)
	traced := *r
	traced.Env = map[string]string{traceVariable: carrier[traceHeader]}
	maps.Copy(traced.Env, r.Env)
	return &traced
}
