package command

import (
	"context"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/internal/common/version"
)

// startTracing exports spans if OpenTelemetry's variables ask for that, and else returns a nil provider.
// As its specification says, a bad value is logged and ignored, and never stops the worker.
func startTracing(log zerolog.Logger) (provider trace.TracerProvider, stop func()) {
	if !wantsSpans(log) {
		return nil, func() {}
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn().Err(err).Msg("could not export spans") }))
	ctx := context.Background()
	exporter, err := newExporter(ctx, log)
	if err != nil {
		otel.Handle(err)
		return nil, func() {}
	}
	dropBadAttributes(log)
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "sandyard-worker"), attribute.String("service.version", version.String())), resource.WithFromEnv())
	if err != nil {
		otel.Handle(err)
	}
	sdk := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	return sdk, func() {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_ = sdk.Shutdown(ctx) // the handler above has heard of any failure
	}
}

func wantsSpans(log zerolog.Logger) bool {
	if otelChoice(log, "OTEL_SDK_DISABLED", "true", "false") == "true" {
		return false
	}
	if exporter := otelChoice(log, "OTEL_TRACES_EXPORTER", "otlp", "none"); exporter != "" {
		return exporter == "otlp"
	}
	return os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
}

func newExporter(ctx context.Context, log zerolog.Logger) (sdktrace.SpanExporter, error) {
	var protocol string
	for _, name := range []string{"OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"} {
		if choice := otelChoice(log, name, "grpc", "http/protobuf", "http/json"); choice != "" {
			protocol = choice
		}
	}
	if protocol == "grpc" {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx) // it reads the encoding from the same variables
}

// otelChoice returns a variable's value in lower case, or "" if that is none of the choices.
func otelChoice(log zerolog.Logger, name string, choices ...string) string {
	value := strings.ToLower(strings.TrimSpace(os.Getenv(name)))
	if value == "" || slices.Contains(choices, value) {
		return value
	}
	ignoreVariable(log, name, "it is none of "+strings.Join(choices, ", "))
	return ""
}

// dropBadAttributes discards the whole variable for one mistake. The SDK would keep the rest.
func dropBadAttributes(log zerolog.Logger) {
	const name = "OTEL_RESOURCE_ATTRIBUTES"
	list := strings.TrimSpace(os.Getenv(name))
	if list != "" && slices.ContainsFunc(strings.Split(list, ","), func(pair string) bool {
		key, value, found := strings.Cut(pair, "=")
		_, err := url.PathUnescape(value)
		return !found || strings.TrimSpace(key) == "" || err != nil
	}) {
		ignoreVariable(log, name, "it is not key=value pairs between commas, with percent-encoded values")
	}
}

// ignoreVariable also unsets it, since the SDK reads the environment too.
func ignoreVariable(log zerolog.Logger, name, why string) {
	log.Warn().Str("event", "config_warning").Msgf("%s is ignored: %s", name, why)
	_ = os.Unsetenv(name) // it fails only for a malformed name
}
