//go:build upgrade

package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSync_TheReleasesWorkerAndGuestTakeWholeFolders(t *testing.T) {
	t.Setenv("SANDYARD_HOME", t.TempDir())
	f, dir := newRollingFleet(t, releasedDir), t.TempDir()
	testfleet.Check(t, exec.Command("sh", "-ec", `cd "$0"; yes | head -c 150000 > ballast; touch ours.log`, dir).Run())
	exclude := []string{"*.log"}
	do := func(action client.Action, o client.Options, want wire.Code) *client.Result {
		t.Helper()
		result, err := f.agent.Do(t.Context(), action, o)
		if wire.CodeOf(err) != want {
			t.Fatalf("got %v, want %q", err, want)
		}
		return result
	}
	defer do(client.Destroy(client.DestroyOptions{}), client.Options{}, "")
	wantWholeFolders := func(refusal wire.Code) {
		t.Helper()
		testfleet.Check(t, os.WriteFile(filepath.Join(dir, "gone"), nil, 0o644))
		do(client.Put(dir, "p"), client.Options{Exclude: exclude}, "")
		do(client.Put(dir, "p"), client.Options{Delete: true}, refusal)
		do(client.Edit("p/ballast", wire.Edit{Old: "y", All: true}), client.Options{}, refusal)
		do(client.Command("rm p/gone; touch p/theirs.log"), client.Options{}, "")
		do(client.Get("p", dir), client.Options{Exclude: exclude, Delete: true}, "")
		if left, _ := filepath.Glob(dir + "/*"); strings.ReplaceAll(strings.Join(left, " "), dir+"/", "") != "ballast ours.log" {
			t.Errorf("the folder holds %q", left)
		}
	}
	retry := func() (put, get *client.Result) {
		return do(client.Put(dir, "q"), client.Options{ID: "up", Exclude: exclude}, ""), do(client.Get("q", dir), client.Options{ID: "down", Exclude: exclude}, "")
	}

	wantWholeFolders(wire.CodeUnsupportedProtocol)
	retry()
	f.replaceWorker(binDir)
	_, _, err := f.agent.Profiles(t.Context()) // which renews what the agent knows of the workers
	testfleet.Check(t, err)
	if put, get := retry(); !put.Repeated || !get.Repeated {
		t.Errorf("the put is repeated: %v, and the get: %v; want both", put.Repeated, get.Repeated)
	}
	wantWholeFolders(wire.CodeCapabilityUnsupported)
}
