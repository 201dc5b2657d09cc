package command

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
)

// A backend passes on each export as its protocol, a space and its content.
type backend struct {
	collector.UnimplementedTraceServiceServer
	exports chan string
}

func (b backend) Export(_ context.Context, r *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	b.exports <- "grpc " + r.String()
	return &collector.ExportTraceServiceResponse{}, nil
}

func (b backend) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	b.exports <- r.Header.Get("Content-Type") + " " + string(body)
}

func TestStartTracing_ReadsTheVariablesAsOpenTelemetrySpecifies(t *testing.T) {
	b := backend{exports: make(chan string, 8)}
	overHTTP := httptest.NewServer(b)
	defer overHTTP.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	overGRPC := grpc.NewServer()
	collector.RegisterTraceServiceServer(overGRPC, b)
	go func() { _ = overGRPC.Serve(listener) }()
	defer overGRPC.Stop()
	toGRPC := " OTEL_EXPORTER_OTLP_ENDPOINT=http://" + listener.Addr().String()

	const protobuf = "application/x-protobuf"
	for _, c := range []struct {
		variables, protocol string
		attribute, warning  bool
	}{
		{"OTEL_RESOURCE_ATTRIBUTES=team=a", protobuf, true, false},
		{"OTEL_RESOURCE_ATTRIBUTES=team=a,", protobuf, false, true},
		{"OTEL_RESOURCE_ATTRIBUTES=team=a,load=5%", protobuf, false, true},
		{"OTEL_SDK_DISABLED=TRUE", "", false, false},
		{"OTEL_SDK_DISABLED=1", protobuf, false, true},
		{"OTEL_TRACES_EXPORTER=none", "", false, false},
		{"OTEL_EXPORTER_OTLP_PROTOCOL=grpc" + toGRPC, "grpc", false, false},
		{"OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=GRPC" + toGRPC, "grpc", false, false},
		{"OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/json", "application/json", false, false},
		{"OTEL_EXPORTER_OTLP_PROTOCOL=thrift", protobuf, false, true},
	} {
		t.Run(strings.TrimSuffix(c.variables, toGRPC), func(t *testing.T) {
			for _, inherited := range os.Environ() {
				if name, _, _ := strings.Cut(inherited, "="); strings.HasPrefix(name, "OTEL_") {
					t.Setenv(name, "")
				}
			}
			for variable := range strings.FieldsSeq("OTEL_EXPORTER_OTLP_ENDPOINT=" + overHTTP.URL + " " + c.variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			var log strings.Builder
			provider, stop := startTracing(zerolog.New(zerolog.SyncWriter(&log)))
			var protocol, content string
			if provider != nil {
				_, span := provider.Tracer("test").Start(t.Context(), "span")
				span.End()
				if err := provider.(interface{ ForceFlush(context.Context) error }).ForceFlush(t.Context()); err != nil || len(b.exports) == 0 {
					t.Fatalf("nothing was exported: %v", err)
				}
				protocol, content, _ = strings.Cut(<-b.exports, " ")
			}
			stop()
			if protocol != c.protocol || strings.Contains(content, "team") != c.attribute || (log.Len() > 0) != c.warning {
				t.Errorf("got %q over %q, and the log %q; want %+v", content, protocol, &log, c)
			}
		})
	}
}
