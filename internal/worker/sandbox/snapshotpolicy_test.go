package sandbox

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestImageFor_KeepsTheDigestUnderTheNameThatPermitsIt(t *testing.T) {
	t.Parallel()
	const named, pinned = "docker.io/library/a:1", "docker.io/library/a@sha256:0"
	s := &snapshot.Record{Content: snapshot.Content{Image: pinned, ImageNamed: named, ImageChosen: true}}
	for _, c := range []struct {
		own, pattern string
		want         queue.Image
	}{
		{named, "b", queue.Image{Named: named, Pinned: pinned}},
		{"", "a:1", queue.Image{Named: named, Pinned: pinned, Chosen: true}},
		{"", pinned, queue.Image{Named: pinned, Pinned: pinned, Chosen: true}},
		{"docker.io/library/a:2", "a:3", queue.Image{}},
	} {
		p := &profile.Profile{Config: &config.Profile{}, Public: wire.Profile{Images: []string{c.pattern}, Capabilities: wire.Capabilities{Images: true, DefaultImage: c.own}}}
		if got, err := imageFor(s, p); got != c.want || (wire.CodeOf(err) == wire.CodePermissionDenied) != (c.want == queue.Image{}) {
			t.Errorf("with %q and %q: got %+v and %v, want %+v", c.own, c.pattern, got, err, c.want)
		}
	}
}

func TestCheckConfinement_AllowsOnlyTheSameHostsOrNone(t *testing.T) {
	t.Parallel()
	s := &snapshot.Record{Content: snapshot.Content{Network: NetworkOf(wire.Terms{Narrowed: true, Hosts: []string{"a.test", "b.test"}})}}
	for terms, want := range map[*wire.Terms]bool{
		nil:              false,
		{}:               false,
		{Narrowed: true}: true,
		{Narrowed: true, Hosts: []string{"b.test", "a.test"}}: true,
		{Narrowed: true, Hosts: []string{"a.test", "c.test"}}: false,
	} {
		if err := checkConfinement(s, terms); (err == nil) != want {
			t.Errorf("%+v: got %v, want allowed: %v", terms, err, want)
		}
	}
}
