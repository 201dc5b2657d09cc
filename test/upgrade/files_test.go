//go:build upgrade

package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestFolders_MoveBetweenTheReleaseAndThisBuild(t *testing.T) {
	t.Parallel()
	const config = "profiles: {default: {}}"
	const fill = `mkdir -p l; cd l; echo a > a; ln a same; mkfifo fifo; truncate -s 1M sparse; ln -s "$PWD/a" link`
	fleet := testfleet.StartReleased(t)
	worker := rig.NewWorker(t, releasedDir, fleet.Worker.Path).Start(config)
	agent := releasedAgent{t, fleet.Agent("ada").Path}
	submit := func(args ...string) providertest.Outcome {
		t.Helper()
		cmd := agent.command(args...)
		cmd.Path = filepath.Join(binDir, "submit")
		return providertest.Start(t, cmd).Wait()
	}
	defer func() { submit("destroy", "default").WantStatus(0) }()
	up := t.TempDir()
	testfleet.Check(t, exec.Command("sh", "-ec", `cd "$0"; `+fill, up).Run())
	wantReleasedGuestServed := func(folder string) {
		t.Helper()
		submit("put", up+"/l", folder).WantStatus(0)
		submit("run", "--", "cd "+folder+"; cat a same; wc -c < sparse").Want(0, "a\na\n1048576\n")
		submit("get", folder, t.TempDir()).WantStatus(0)
	}

	wantReleasedGuestServed("before")
	submit("put", up+"/l/a", "~/a").WantStatus(125).WantInStderr("unsupported_protocol")

	worker.Signal(syscall.SIGTERM)
	worker.Bin = binDir
	worker.Start(config)
	wantReleasedGuestServed("after")
	submit("put", up+"/l", "~/l").WantStatus(125).WantInStderr("leads out")
	submit("ls").Want(0, "after\nbefore\n")

	down := t.TempDir()
	defer func() { submit("destroy", "new").WantStatus(0) }()
	agent.submit("run", "--session", "new", "--", fill).WantStatus(0)
	agent.submit("get", "--session", "new", "l", down).WantStatus(0).WantInStderr("special_files_skipped")
	for name, want := range map[string]string{"a": "a\n", "same": "a\n", "link": "a\n", "sparse": strings.Repeat("\x00", 1<<20)} {
		if got, err := os.ReadFile(filepath.Join(down, name)); string(got) != want {
			t.Errorf("%s holds %.20q, %v; want %.20q", name, got, err, want)
		}
	}
}
