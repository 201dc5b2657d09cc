package queue

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func able(m *member) {
	m.advert.Protocol, m.advert.Profiles[0].WritableRoot = wire.Protocol10, true
	m.advert.Profiles[0].Capabilities = wire.Capabilities{Snapshots: true, Mounts: true, Images: true, DefaultImage: "own", DefaultImageID: "1"}
	m.advert.Architecture, m.advert.Profiles[0].Images = "amd64", []string{"docker.io/library/*"}
}

func TestWhyStay(t *testing.T) {
	t.Parallel()
	sandbox := &SandboxRecord{Profile: "p", Node: "own"}
	sandbox.SetType("pods", Image{Named: "docker.io/library/task:1", Pinned: "task@sha256:0", Chosen: true})
	sandbox.SetBase(Base{Mounts: []Mount{{Path: "/data"}}})
	own := workerOf("own", able).advert
	for want, change := range map[string]func(*member){
		"too old":                   protocol(wire.Protocol9),
		"another type":              retyped,
		"type or scope":             func(m *member) { m.advert.Profiles[0].Scope = wire.PerRuntime },
		"does not serve its tenant": firstOnly,
		"cannot start from":         func(m *member) { m.advert.Profiles[0].Capabilities.Snapshots = false },
		"cannot run its image":      func(m *member) { m.advert.Profiles[0].Capabilities.Images = false },
		"cannot mount":              func(m *member) { m.advert.Profiles[0].Capabilities.Mounts = false },
		"no writable root":          func(m *member) { m.advert.Profiles[0].WritableRoot = false },
		"CPU architecture":          func(m *member) { m.advert.Architecture = "arm64" },
		"does not permit its image": func(m *member) { m.advert.Profiles[0].Images = nil },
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
	if err := whyStay(sandbox, workerOf("own").advert, []*member{workerOf("b", able)}, "", ""); err == nil {
		t.Error("a node that can take no snapshot would move a session")
	}
}

func TestMove_GoesOnlyToAWorkerThatItsRootFits(t *testing.T) {
	t.Parallel()
	own := workerOf("own", able).advert
	sandbox := &SandboxRecord{Profile: "p", Type: "pods"}
	sandbox.SetBase(Base{Snapshot: "moved", Needs: NeedsOf(own.Architecture, own.Profile("p"), true, "")})
	for name, change := range map[string]func(*member){
		"another build":        func(m *member) { m.advert.Profiles[0].Capabilities.DefaultImageID = "2" },
		"another image":        func(m *member) { m.advert.Profiles[0].Capabilities.DefaultImage = "other" },
		"another architecture": func(m *member) { m.advert.Architecture = "arm64" },
		"a read-only root":     func(m *member) { m.advert.Profiles[0].WritableRoot = false },
	} {
		unable := workerOf("a", able, change)
		if whyStay(sandbox, own, []*member{unable}, "", "") == nil {
			t.Errorf("it would move although the only other worker has %s", name)
		}
		got := planFor(Record{Sandbox: sandbox}, false, demand{profile: "p"}, []*member{unable, workerOf("b", able)}).nodes
		if len(got) != 1 || got[0] != "b" {
			t.Errorf("it is offered to %v, although a has %s", got, name)
		}
	}
}
