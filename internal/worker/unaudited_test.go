package worker_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Such a result is left by a worker that died after the write, or that a partition kept from hearing of it.
func TestResultThatWasNeverAuditedIsAuditedByWhoeverFindsIt(t *testing.T) {
	t.Parallel()
	for finder, request := range map[string]wire.ExecutionRequest{
		"its owner":             {Op: wire.OpInstall, Profile: "default", Packages: []string{"six"}},
		"a dispatcher":          {Op: wire.OpRun, Profile: "unserved", Command: "a"},
		"a peer of a down node": {Op: wire.OpRun, Profile: "default", Command: "a"},
	} {
		t.Run(finder, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "", &puppet{})
			r.want(client.Command("a"), client.Options{}, wire.StatusCompleted, "")
			if finder == "a peer of a down node" {
				r.stop()
				r.join("")
			}
			const id = "unaudited"
			ctx, agent := testfleet.Context(t), r.fleet.Agent("ada")
			request.Session = client.DefaultSession
			place := queue.Place{Tenant: testfleet.Tenant, Agent: "ada", Scope: request.Heading().Address(agent.Record, id).Scope(wire.PerSession)}
			envelope := wire.NewEnvelope(id, place.Scope, &request, time.Now(), wire.DefaultStartDeadline)
			message := envelope.Seal(agent.Signer.Key)
			result := &wire.Result{Scope: place.Scope, ID: id, Request: envelope.Hash(), Status: wire.StatusRefused, Error: wire.Errorf(wire.CodePermissionDenied, "no")}
			slots := queue.NewNode(r.fleet.Dial(r.fleet.Worker), wire.Advert{Node: "gone"}, queue.Retention{}).Slots
			_, _, err := slots.Swap(ctx, place, queue.SlotOfID(id), queue.State{}, queue.State{Result: result.Seal(r.fleet.Worker.Signer)})
			testfleet.Check(t, err)
			testfleet.Check(t, queue.NewAgent(r.fleet.Dial(agent)).Submit(ctx, place.Scope, message, queue.Hints{}))

			testfleet.Await(t, "its audit record", func() (found bool) {
				time.Sleep(100 * time.Millisecond)
				testfleet.Check(t, r.fleet.Admin.AuditTrail().Read(testfleet.Context(t), "*", "*", time.Time{}, false, func(line []byte) {
					found = found || strings.Contains(string(line), `"id":"`+id+`"`) && strings.Contains(string(line), string(wire.CodePermissionDenied))
				}))
				return found
			})
		})
	}
}
