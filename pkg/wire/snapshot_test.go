package wire_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestRequest_ChecksWhatItSaysOfSnapshots(t *testing.T) {
	t.Parallel()
	const invalid, tooLarge = wire.CodeInvalidRequest, wire.CodeTooLarge
	save := func(o wire.SnapshotOptions) wire.ExecutionRequest {
		return wire.ExecutionRequest{Op: wire.OpSnapshot, Save: &o}
	}
	mount := func(paths ...string) wire.ExecutionRequest {
		r := wire.ExecutionRequest{Op: wire.OpRun, Command: "true"}
		for _, path := range paths {
			r.Mounts = append(r.Mounts, wire.Mount{Snapshot: "data", Path: path})
		}
		return r
	}
	for name, c := range map[string]struct {
		request wire.ExecutionRequest
		want    wire.Code
	}{
		"the longest name":    {save(wire.SnapshotOptions{Name: strings.Repeat("a", wire.MaxSnapshotNameBytes)}), ""},
		"a longer one":        {save(wire.SnapshotOptions{Name: strings.Repeat("a", wire.MaxSnapshotNameBytes+1)}), tooLarge},
		"a name like an id":   {save(wire.SnapshotOptions{Name: wire.SnapshotID()}), invalid},
		"a name with a colon": {save(wire.SnapshotOptions{Name: "a:b"}), invalid},
		"a negative keep":     {save(wire.SnapshotOptions{Keep: -1}), invalid},
		"a variable's name":   {save(wire.SnapshotOptions{Config: &wire.ImageConfig{Env: []string{"=a"}}}), invalid},
		"a large config":      {save(wire.SnapshotOptions{Config: &wire.ImageConfig{Cmd: []string{strings.Repeat("a", wire.MaxImageConfigBytes)}}}), tooLarge},
		"a fork of nothing":   {wire.ExecutionRequest{Op: wire.OpFork}, invalid},
		"an image too":        {wire.ExecutionRequest{Op: wire.OpRun, Command: "true", Snapshot: "a", Image: "b"}, invalid},
		"two mounts":          {mount("/data", "/data2/a b"), ""},
		"nested mounts":       {mount("/data/a", "/data"), invalid},
		"a relative mount":    {mount("data"), invalid},
		"a mount with ..":     {mount("/data/../proc"), invalid},
		"a mount at the root": {mount("/"), invalid},
		"one in a workspace":  {mount("/workspace/data"), invalid},
		"too many mounts":     {mount(slices.Repeat([]string{"/a"}, wire.MaxMounts+1)...), tooLarge},
	} {
		r := inSession(c.request)
		if err := r.Validate(); wire.CodeOf(err) != c.want || r.Protocol() != wire.Protocol10 {
			t.Errorf("%s: error = %v at protocol %d, want %q at 10", name, err, r.Protocol(), c.want)
		}
	}
}
