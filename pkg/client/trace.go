package client

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// startSpan uses the provider of the caller's own span, so a caller that traces nothing pays nothing.
func startSpan(ctx context.Context, action Action) (context.Context, trace.Span) {
	tracer := trace.SpanFromContext(ctx).TracerProvider().Tracer("github.com/sandyard-project/sandyard/pkg/client")
	return tracer.Start(ctx, "sandyard.submit "+string(action.request.Op), trace.WithSpanKind(trace.SpanKindProducer))
}

func traceparent(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier["traceparent"]
}
