package queue_test

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

func TestARestoresChunkWaitsForItsServerToListen(t *testing.T) {
	r := newRig(t)
	conn := r.Dial(r.Operator)
	before := conn.MessagesReceived()
	sent := make(chan error, 1)
	go func() { sent <- queue.SendChunk(conn.Streams(), r.ctx, "$JS.SNAPSHOT.RESTORE.late", []byte("chunk")) }()
	testfleet.Await(t, "the answer that nobody listens", func() bool { return conn.MessagesReceived() > before })

	_, err := r.js.Conn().Subscribe("$JS.SNAPSHOT.RESTORE.late", func(m *nats.Msg) { _ = m.Respond(nil) })
	check(t, err)
	check(t, receive(r, sent))
}
