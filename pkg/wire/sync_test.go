package wire_test

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestWork_IsTheSameWhetherOrNotAFolderIsCompared(t *testing.T) {
	t.Parallel()
	folder, index := &wire.Content{Folder: true}, make([]byte, 32)
	get := func(s *wire.Sync) *wire.ExecutionRequest {
		return &wire.ExecutionRequest{Op: wire.OpGet, Sync: s, StreamInput: s != nil && s.Compare}
	}
	put := func(s *wire.Sync) *wire.ExecutionRequest {
		return &wire.ExecutionRequest{Op: wire.OpPut, Sync: s, StreamInput: true, File: folder}
	}
	for i, c := range []struct {
		first, retry *wire.ExecutionRequest
		same         bool
	}{
		{get(nil), get(&wire.Sync{Compare: true}), true},
		{get(nil), get(&wire.Sync{Compare: true, Exclude: []string{"a"}}), false},
		{put(nil), put(&wire.Sync{Compare: true, Index: index}), true},
		{put(nil), put(&wire.Sync{Compare: true, Index: index, Delete: true}), false},
		{put(&wire.Sync{Delete: true}), put(&wire.Sync{Compare: true, Index: index, Delete: true}), true},
	} {
		if same := c.first.WorkHash(wire.Digest{}, "id") == c.retry.WorkHash(wire.Digest{}, "id"); same != c.same || !c.retry.Compares() {
			t.Errorf("case %d: the work is the same: %v, want %v; and the retry still compares: %v", i, same, c.same, c.retry.Compares())
		}
	}
}
