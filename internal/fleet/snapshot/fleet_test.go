package snapshot_test

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

func TestBootstrap_AddsTheStreamsToAFleetThatLacksThem(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"SY_SNAPSHOTS", "SY_BLOBS"} {
		check(t, r.js.DeleteStream(r.ctx, name))
	}
	_, err := r.Admin.SignRecordsAgain(r.ctx, r.AddWorker("retired").Record)
	check(t, err)
	check(t, r.conn.Bootstrap(r.ctx, queue.Retention{}))
	r.wantTexts(r.create(alice, "a", options{}, "text").ID, "text")
}

func TestStreams_AreClosedToAgents(t *testing.T) {
	r := newRig(t)
	record := r.create(alice, "a", options{}, "text")
	part := "sy.blob.acme." + r.keys()[0] + ".0"
	agent, refusals := r.Agent("ada"), make(chan error, 1)
	nc, err := nats.Connect(r.URL, nats.UserJWTAndSeed(agent.NATSJWT, agent.NATSSeed),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err }))
	check(t, err)
	defer nc.Close()
	wantRefusal := func(what string) {
		t.Helper()
		select {
		case err := <-refusals:
			wantEqual(t, "whether NATS refused "+what, errors.Is(err, nats.ErrPermissionViolation), true)
		case <-r.ctx.Done():
			t.Fatalf("NATS did not refuse %s", what)
		}
	}
	for stream, subject := range map[string]string{"SY_SNAPSHOTS": recordSubject(record.ID), "SY_BLOBS": part} {
		for _, to := range []string{subject, "$JS.API.DIRECT.GET." + stream + "." + subject, "$JS.API.STREAM.MSG.GET." + stream, "$JS.API.CONSUMER.CREATE." + stream} {
			check(t, nc.Publish(to, nil))
			wantRefusal(to)
		}
		_, err := nc.SubscribeSync(subject)
		check(t, err)
		wantRefusal("a subscription to " + subject)
	}
}
