package queue

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestWhyStay(t *testing.T) {
	t.Parallel()
	able := func(m *member) {
		m.advert.Protocol, m.advert.Profiles[0].WritableRoot = wire.Protocol10, true
		m.advert.Profiles[0].Capabilities = wire.Capabilities{Snapshots: true, Mounts: true, Images: true}
	}
	sandbox := &SandboxRecord{Profile: "p", Node: "own"}
	sandbox.SetType("pods", Image{Named: "task", Pinned: "task@sha256:0"})
	sandbox.SetBase(Base{Mounts: []Mount{{Path: "/data"}}})
	own := workerOf("own", able).advert.Profile("p")
	for want, change := range map[string]func(*member){
		"too old":                   protocol(wire.Protocol9),
		"another type":              retyped,
		"type or scope":             func(m *member) { m.advert.Profiles[0].Scope = wire.PerRuntime },
		"does not serve its tenant": firstOnly,
		"cannot start from":         func(m *member) { m.advert.Profiles[0].Capabilities.Snapshots = false },
		"cannot run its image":      func(m *member) { m.advert.Profiles[0].Capabilities.Images = false },
		"cannot mount":              func(m *member) { m.advert.Profiles[0].Capabilities.Mounts = false },
		"no writable root":          func(m *member) { m.advert.Profiles[0].WritableRoot = false },
		"full disk":                 func(m *member) { m.lease.FullDisk = "/" },
	} {
		unable := workerOf("a", able, change)
		if err := whyStay(sandbox, own, []*member{unable}, "second", "first"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got the reason %v, want %q", err, want)
		}
		if err := whyStay(sandbox, own, []*member{unable, workerOf("b", able)}, "second", "first"); err != nil {
			t.Errorf("with a second worker that is able, got the reason %v", err)
		}
	}
	if err := whyStay(sandbox, workerOf("own").advert.Profile("p"), []*member{workerOf("b", able)}, "", ""); err == nil {
		t.Error("a node that can take no snapshot would move a session")
	}
}
