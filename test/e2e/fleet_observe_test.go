package e2e

import (
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func httpGet(t *testing.T, url string) (status int, body string) {
	t.Helper()
	response, err := http.Get(url)
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(text)
}

func TestMetricsAndProbesFollowTheWorker(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, "worker: {listen: '127.0.0.1:0'}\n"+fleetPlainConfig)
	await := func(path string, status int, text string) {
		t.Helper()
		testfleet.Await(t, path+" to say "+text, func() bool {
			got, body := httpGet(t, node.URL()+path)
			return got == status && strings.Contains(body, text)
		})
	}
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{})
	ada.start(client.Command("true"), client.Options{})
	await("/readyz", http.StatusOK, "ok")
	await("/metrics", http.StatusOK, `sandyard_jobs_running{tenant="acme"} 1`)
	await("/metrics", http.StatusOK, `sandyard_jobs_waiting{tenant="acme"} 1`)
	finish("")
	await("/metrics", http.StatusOK, `sandyard_requests_total{code="",operation="run",status="completed",tenant="acme"} 2`)

	check(t, fleet.Admin.Nodes().Drain(t.Context(), node.ID(), true))
	await("/readyz", http.StatusServiceUnavailable, "draining")
	check(t, fleet.Admin.Nodes().Drain(t.Context(), node.ID(), false))
	await("/readyz", http.StatusOK, "ok")

	fleet.Stop()
	await("/readyz", http.StatusServiceUnavailable, "NATS")
	await("/healthz", http.StatusOK, "ok")
	_, err := ada.client.Do(testfleet.Context(t), client.Command("true"), client.Options{})
	wantEqual(t, "the code with NATS down", wire.CodeOf(err), wire.CodeFleetUnavailable)
}

func TestOneTraceRunsFromTheAgentToTheSandbox(t *testing.T) {
	t.Parallel()
	var parents sync.Map // a span's id to its name and its parent's id
	backend := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collector.ExportTraceServiceRequest
		body, err := io.ReadAll(r.Body)
		if err := errors.Join(err, proto.Unmarshal(body, &export)); err != nil {
			t.Error(err)
		}
		for _, span := range export.ResourceSpans[0].ScopeSpans[0].Spans {
			parents.Store(hex.EncodeToString(span.SpanId), [2]string{span.Name, hex.EncodeToString(span.ParentSpanId)})
		}
	}))
	t.Cleanup(backend.Close)
	fleet := testfleet.Start(t)
	node := rig.NewWorker(t, raceDir, fleet.Worker.Path)
	node.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.URL, "OTEL_BSP_SCHEDULE_DELAY=10"}
	node.Start(fleetPlainConfig)

	recorded := tracetest.NewSpanRecorder()
	ctx, step := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorded)).Tracer("agent").Start(testfleet.Context(t), "step")
	result, err := rawConnect(t, fleet, fleet.Agent("ada")).client.Do(ctx, client.Command("echo $TRACEPARENT"), client.Options{})
	check(t, err)
	inSandbox := strings.Split(string(result.Stdout), "-")
	wantEqual(t, "the job's trace", inSandbox[1], step.SpanContext().TraceID().String())

	id := inSandbox[2]
	for _, name := range []string{"sandyard.run", "sandyard.request"} {
		var span any
		testfleet.Await(t, name, func() (ok bool) {
			span, ok = parents.Load(id)
			return ok
		})
		wantEqual(t, "the span", span.([2]string)[0], name)
		id = span.([2]string)[1]
	}
	wantEqual(t, "the request's parent", id, recorded.Ended()[0].SpanContext().SpanID().String())
}

func TestTenThousandKnownSessionsCostNoTraffic(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	ada, insider := rawConnect(t, fleet, fleet.Agent("ada")), rawNATS(t, fleet, fleet.Worker)
	record := queue.Record{Sandbox: &queue.SandboxRecord{Profile: "default", Type: "local", Mode: wire.PerSession, Handle: "stopped"}}
	for i := range 10_000 {
		m := testfleet.SignedRecord(fleet.Worker.Signer, "sy.ctl.session."+ada.place(strconv.Itoa(i)), 0, record)
		if i%500 < 499 {
			check(t, insider.PublishMsg(m))
			continue
		}
		_, err := insider.RequestMsg(m, testfleet.Timeout)
		check(t, err)
	}
	known, err := fleet.Admin.Catalog().All(testfleet.Context(t))
	check(t, err)
	wantEqual(t, "the known sessions", len(known), 10_000)
	node := rig.NewWorker(t, binDir, fleet.Worker.Path) // the race detector makes ten thousand signatures slow
	node.Env = []string{"SANDYARD_LOG=debug"}
	node.Start(fleetPlainConfig)
	testfleet.Await(t, "the first sweep", func() bool { return node.Count("sweep") > 0 })

	all, err := insider.SubscribeSync(">")
	check(t, err)
	var seen []string
	for renewals := 0; renewals < 3; {
		var m *nats.Msg
		m, err = all.NextMsg(testfleet.Timeout)
		check(t, err)
		if seen = append(seen, m.Subject); m.Subject == "sy.ctl.worker."+node.ID() {
			renewals++
		}
		if strings.Contains(m.Subject+string(m.Data), "sy.ctl.session") || len(seen) > 60 {
			t.Fatalf("an idle worker's traffic: %q", seen)
		}
	}
}
