package operator

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// startWithin is how long an operator's request may wait for its turn, and answerTimeout how long it may take in all.
const startWithin, answerTimeout = 30 * time.Second, 3 * time.Minute

// send puts a request in an agent's session, under the operator's key, and returns its verified result.
func send(ctx context.Context, f *Fleet, place queue.Place, request *wire.ExecutionRequest) (*wire.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	agent, id := f.conn.ActingFor(place.Tenant, place.Agent), "yardctl-"+strings.ToLower(rand.Text()[:16])
	message := wire.NewEnvelope(id, place.Scope, request, time.Now(), startWithin).Seal(f.identity.Signer.Key)
	slots := []queue.Slot{queue.SlotOfID(id), queue.SlotOf(wire.MessageDigest(message))}
	watch := agent.Watch(place.Scope, slots...)
	defer watch.Close()
	if err := agent.Submit(ctx, place.Scope, message, queue.Hints{}); err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		select {
		case <-watch.Events:
		case <-time.After(time.Second): // an event can be lost
		}
		for _, slot := range slots {
			if state, _ := agent.Fetch(ctx, place.Scope, slot); state.Result != nil {
				return state.OpenResult(f.identity.Trust)
			}
		}
	}
	return nil, fmt.Errorf("no worker has answered in %v", answerTimeout)
}
