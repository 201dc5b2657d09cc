package e2e

import (
	"bytes"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestConflictingIDNeitherReadsNorCancelsTheOtherJob(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "s", ID: "running"})
	queued := ada.start(client.Command("true"), client.Options{Session: "s", ID: "queued"})

	var seen bytes.Buffer
	for _, id := range []string{"queued", "running"} {
		other := ada.start(client.Command("echo other"), client.Options{Session: "s", ID: id, Stdout: &seen})
		if err := other.Cancel(testfleet.Context(t)); wire.CodeOf(err) != wire.CodeIDConflict {
			t.Errorf("cancelling under the id %s gave %v, want %s", id, err, wire.CodeIDConflict)
		}
		if id == "running" {
			ada.wantResult(other, wire.StatusRefused, wire.CodeIDConflict)
		}
	}
	if result, _ := finish(""); result.Status != wire.StatusCompleted || seen.Len() > 0 {
		t.Errorf("the first job ended %s, and the other read %q of it", result.Status, &seen)
	}
	ada.wantResult(queued, wire.StatusCompleted, "")
}

func TestPurgeSparesTheResultsOfLaterRequests(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	o := client.Options{Session: "s"}
	finish := fleetRunning(ada, client.Command("echo up; cat"), o)
	destroy := ada.start(client.Destroy(client.DestroyOptions{Purge: true}), o)
	later := ada.start(client.Command("true"), o)
	testfleet.Check(t, later.Cancel(testfleet.Context(t)))
	first, _ := finish("")
	ada.wantResult(destroy, wire.StatusCompleted, "")

	ada.wantResult(later, wire.StatusCancelled, "")
	earlier, err := ada.client.Task(first.Task, nil, nil)
	testfleet.Check(t, err)
	ada.wantResult(earlier, wire.StatusInterrupted, wire.CodeNotFound)
}
