package worker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

func TestNodeThatHasLostItsIDDoesNotBecomeAnother(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{})
	r.wantCompletedBy(r.start("first"), r.node)
	r.stop()
	path := filepath.Join(r.stateDir, "id")
	for _, damage := range []func() error{
		func() error { return os.Truncate(path, 0) },
		func() error { return os.Remove(path) },
		func() error { return nil }, // the refusal has made no new one
	} {
		testfleet.Check(t, damage())
		if _, err := newWorker(t, "", r.puppet, r.fleet.Worker.Path, r.stateDir, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), path) {
			t.Fatalf("got %v, want an error that names %s", err, path)
		}
	}
	testfleet.Check(t, os.WriteFile(path, []byte(r.node+"\n"), 0o600))
	r.joinWith("", r.stateDir)
	r.wantCompletedBy(r.start("second"), r.node)
}
