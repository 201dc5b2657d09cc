//go:build upgrade

package upgrade

import (
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The release knows neither images nor their keys, and writes a session's record again without the fields that it does not know.
func TestRollBack_TheReleaseRunsNothingInASessionWithAnImage(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t)
	push := func(version string) testimage.Ref {
		marker := testimage.Files(t, testimage.File{Name: "version", Body: version})
		return registry.Push(t, "task:latest", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t), marker}})
	}
	image := push("first\n")
	f := newRollingFleet(t, releasedDir)
	upgrade := func() {
		f.worker.Signal(syscall.SIGTERM)
		f.worker.Bin = binDir
		f.worker.Start("profiles: {default: {policy: {images: ['" + registry.Host + "/*']}}}")
	}
	wantRefused := func(action client.Action, o client.Options, code wire.Code) {
		t.Helper()
		if result, err := f.agent.Do(testfleet.Context(t), action, o); result.Status != wire.StatusRefused || wire.CodeOf(err) != code {
			t.Fatalf("got %s with %q and the error %v, want the refusal %s", result.Status, result.Stdout, err, code)
		}
	}
	sessions := []string{"awake", "stopped"}

	wantRefused(client.Command("true"), client.Options{Image: image.Tagged}, wire.CodeUnsupportedProtocol)
	upgrade()
	for _, session := range sessions {
		f.want(f.start("cat /version; echo kept > file", client.Options{Session: session, Image: image.Tagged}), "first\n")
	}
	f.do("stopped", client.Pause())
	f.do("stopped", client.Keep(time.Hour))

	f.replaceWorker(releasedDir)
	control := f.control()
	for _, session := range sessions {
		o := client.Options{Session: session}
		wantRefused(client.Command("echo host > file"), o, wire.CodeInvalidRequest)
		wantRefused(client.WriteFile("file", []byte("host"), 0o644), o, wire.CodeInvalidRequest)
		wantRefused(client.Shell(wire.Terminal{Columns: 80, Rows: 24}, "rm", "file"), o, wire.CodeInvalidRequest)
		if result, _ := f.agent.Do(testfleet.Context(t), client.Destroy(client.DestroyOptions{}), o); result.Status != wire.StatusFailed {
			t.Fatalf("a destroy is %s, want it to fail: the release cannot free the image", result.Status)
		}
		m, err := control.GetLastMsgForSubject(testfleet.Context(t), "sy.ctl."+recordName(session))
		testfleet.Check(t, err)
		var record struct {
			Seal []byte `msgpack:"seal"`
		}
		if err := wire.Unmarshal(m.Data, &record); err != nil || record.Seal != nil {
			t.Fatalf("the record is %q (%v), want one that the release has written, with no seal", m.Data, err)
		}
	}
	f.echo("others", client.Options{})

	push("second\n")
	upgrade()
	for _, session := range sessions {
		for _, named := range []string{"", image.Tagged} {
			result, err := f.agent.Do(testfleet.Context(t), client.Command("cat /version file"), client.Options{Session: session, Image: named})
			if err != nil || string(result.Stdout) != "first\nkept\n" || result.Image != image.Pinned {
				t.Errorf("%s printed %q in %q (%v), want its files in %s", session, result.Stdout, result.Image, err, image.Pinned)
			}
		}
		f.do(session, client.Destroy(client.DestroyOptions{}))
	}
}
