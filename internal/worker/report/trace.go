package report

import (
	"context"
	"maps"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	traceHeader = "traceparent"
	// traceVariable is where programs in a sandbox find the span that they run under.
	traceVariable = "TRACEPARENT"
)

// lazySpan returns the span of a request's life on this worker. It is made at first use, so that a duplicate gets none.
func lazySpan(tracer trace.Tracer, r *admission.Request) func() trace.Span {
	parent, arrived := r.Hints.Trace, r.Arrived
	return sync.OnceValue(func() trace.Span {
		ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceHeader: parent})
		_, span := tracer.Start(ctx, "sandyard.request", trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(arrived))
		return span
	})
}

func endSpan(span trace.Span, r *admission.Request, result *wire.Result) {
	if !span.IsRecording() {
		return
	}
	defer span.End()
	span.SetAttributes(
		attribute.String("sandyard.tenant", r.Place.Tenant), attribute.String("sandyard.agent", r.Place.Agent),
		attribute.String("sandyard.scope", r.Place.Scope.String()), attribute.String("sandyard.node", result.Worker),
		attribute.String("sandyard.status", string(result.Status)), attribute.Int("sandyard.exit_code", result.ExitCode))
	if r.Body != nil {
		span.SetAttributes(attribute.String("sandyard.operation", string(r.Body.Op)), attribute.String("sandyard.profile", r.Body.Profile))
	}
	if result.Error != nil {
		span.SetStatus(codes.Error, string(result.Error.Code))
	}
}

// Under returns a request whose program finds span in its environment, unless it sets the variable itself.
func Under(span trace.Span, r *wire.ExecutionRequest) *wire.ExecutionRequest {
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
