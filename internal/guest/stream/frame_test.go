package stream_test

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"testing"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// FuzzReceive reads a frame as each kind of message, in both directions.
func FuzzReceive(f *testing.F) {
	messages := []any{
		stream.Hello{Oldest: 1, Newest: 3},
		stream.Welcome{Version: stream.NewestVersion, Boot: "0123456789"},
		stream.Equipped{Error: "no"},
		stream.Report{Aborted: 2},
		stream.Report{Lookup: &stream.Lookup{Name: "api.test"}},
		stream.Resume{Offset: 5},
		stream.Chunk{End: true},
		stream.Control{Cancel: true},
		stream.Hold{Release: true},
		stream.Held{Filled: true, Serial: 2, Trees: []wire.Tree{{Volume: []wire.Layer{{Size: 1}}}}},
		stream.VolumeTask{Step: stream.StepReplace, Since: 1, Serial: 2, Tree: wire.Tree{Root: []wire.Layer{{Size: 1}}}},
		stream.Part{End: true, Error: &wire.Error{Message: "no"}},
		stream.Event{Kind: stream.EventExit, Exit: &stream.Exit{Error: &wire.Error{Message: "no"}, File: &wire.Content{Size: 1}}},
		stream.Request{Seq: 1, Job: &stream.Job{Keep: []uint64{1}, Program: stream.Program{Argv: []string{"a"}, Cell: &stream.Cell{Env: map[string]string{"K": "v"}}}}},
	}
	for _, message := range messages {
		var frame bytes.Buffer
		_ = stream.NewFramer(&frame, 0).Send(message, []byte("payload"))
		f.Add(frame.String() + "the next")
	}
	f.Fuzz(func(t *testing.T, data string) {
		const limit = 256
		for _, kind := range messages {
			conn, message := bytes.NewBufferString(data), reflect.New(reflect.TypeOf(kind)).Interface()
			frames := stream.NewFramer(conn, limit)
			payload, err := frames.Receive(message)
			if err != nil {
				continue
			}
			size, read := int(binary.BigEndian.Uint32([]byte(data))), len(data)-conn.Len()
			if size > limit || len(payload) > stream.MaxPayloadBytes || string(payload) != data[8+size:read] {
				t.Fatalf("as a %T: read %d bytes for a message of %d and the payload %q", kind, read, size, payload)
			}
			encoded, again := wire.Marshal(message), reflect.New(reflect.TypeOf(kind)).Interface()
			if err := wire.Unmarshal(encoded, again); err != nil || !bytes.Equal(wire.Marshal(again), encoded) {
				t.Fatalf("%+v reads back as %+v, %v", message, again, err)
			}
		}
	})
}
