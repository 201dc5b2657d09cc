package e2e

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestRequestsForANodeThatIsDownAreCountedAndRunWhenItIsBack(t *testing.T) {
	t.Parallel()
	fleet, ada, _ := fleetWithQuotas(t, queue.Quotas{})
	down := fleetStartNode(t, fleet, fleetPlainConfig)
	ada.run("s", "true")
	other := fleetStartNode(t, fleet, "worker: {listen: '127.0.0.1:0'}\n"+fleetPlainConfig)
	down.Signal(syscall.SIGTERM)
	var last *client.Task
	for range 40 { // more than keep coming round
		last = ada.start(client.Command("echo >> ran; wc -l < ran"), client.Options{Session: "s"})
	}
	testfleet.Await(t, "the metric to count them", func() bool {
		reply, err := http.Get(other.URL() + "/metrics")
		check(t, err)
		defer reply.Body.Close()
		metrics, _ := io.ReadAll(reply.Body)
		return strings.Contains(string(metrics), `sandyard_jobs_waiting{tenant="acme"} 40`+"\n")
	})
	down.Start(fleetPlainConfig)
	wantEqual(t, "the runs", string(ada.wantResult(last, wire.StatusCompleted, "").Stdout), "40\n")
}
