package queue_test

import (
	"reflect"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

func TestSandboxRecord_KeepsItsBaseAndImageInItsType(t *testing.T) {
	t.Parallel()
	base := queue.Base{Mounts: []queue.Mount{{Source: queue.Source{Named: "data", ID: "b"}, Path: `/a from (b) "c"`}}}.On("a")
	for _, image := range []queue.Image{{}, {Named: "from", Pinned: "from@sha256:0", Chosen: true}} {
		var record queue.SandboxRecord
		record.SetBase(base)
		record.SetType("local", image)
		if record.Type == "local" || record.Provider() != "local" || record.Image() != image || !reflect.DeepEqual(record.Base(), base) {
			t.Errorf("the type %q gives %q, %+v and %+v", record.Type, record.Provider(), record.Image(), record.Base())
		}
	}
	if damaged := (&queue.SandboxRecord{Type: "local from {"}); damaged.Provider() == "local" {
		t.Error("a base that cannot be read passes for none")
	}
}
