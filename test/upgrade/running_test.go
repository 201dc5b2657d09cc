//go:build upgrade

package upgrade

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testpython"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A releasedAgent runs the released submit program.
type releasedAgent struct {
	t           *testing.T
	credentials string
}

func (a releasedAgent) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(releasedDir, "submit"), args...)
	cmd.Env = []string{"SANDYARD_CREDS=" + a.credentials, "SANDYARD_HOME=" + a.t.TempDir()}
	return cmd
}

func (a releasedAgent) start(args ...string) *providertest.Process {
	a.t.Helper()
	return providertest.Start(a.t, a.command(args...))
}

func (a releasedAgent) submit(args ...string) providertest.Outcome {
	a.t.Helper()
	return a.start(args...).Wait()
}

// undisturbed requires this output, and no notice.
func (a releasedAgent) undisturbed(stdout string, args ...string) {
	a.t.Helper()
	if o := a.submit(args...).Want(0, stdout); o.Stderr != "" {
		a.t.Errorf("got %v\nwant nothing on stderr", o)
	}
}

func TestRunningWorkSurvivesAnUpgrade(t *testing.T) {
	t.Parallel()
	venv := testpython.Venv(t)
	for _, provider := range []string{"local", "subprocess"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			fleet := testfleet.StartReleased(t)
			share := map[string]string{"local": "fs_allow_read: [" + venv + "]"}[provider]
			config := fmt.Sprintf(`profiles:
  default: {type: %s, path: [%s/bin], env: {PIP_NO_INDEX: "1", PIP_FIND_LINKS: wheels}, policy: {package_install: {}, %s}}
`, provider, venv, share)
			worker := rig.NewWorker(t, releasedDir, fleet.Worker.Path).Start(config)
			agent := releasedAgent{t, fleet.Agent("ada").Path}
			defer func() { agent.submit("destroy", "default").WantStatus(0) }()
			replaceWorker := func(bin, config string) {
				worker.Signal(syscall.SIGTERM)
				worker.Bin = bin
				worker.Start(config)
			}

			agent.submit("code", testpython.WriteWheels).WantStatus(0)
			agent.submit("install", "--", "tiny==1.0").WantStatus(0)
			const cell = "print(n, os.getpid())"
			variables := agent.submit("code", "--context", "c", "import os; n = 5; "+cell).WantStatus(0).Stdout
			const job = `echo $$ >> %[1]s; echo started; until [ -e %[1]s.go ]; do sleep 0.05; done; [ "$(cat %[1]s)" = $$ ] && echo same`
			background := strings.TrimSpace(agent.submit("run", "--background", "--", fmt.Sprintf(job, "background")).WantStatus(0).Stdout)
			foreground := agent.start("run", "--", fmt.Sprintf(job, "foreground"))
			foreground.Await("started")

			replaceWorker(binDir, config)
			workspaces, _ := filepath.Glob(filepath.Join(worker.NodeDir(), provider, "volumes", "*", "workspace", "foreground"))
			testfleet.Check(t, os.WriteFile(workspaces[0]+".go", nil, 0o644))
			if o := foreground.Wait().Want(0, "started\nsame\n"); strings.Contains(o.Stderr, "restarted") {
				t.Errorf("got %v\nwant no restart", o)
			}
			wantInstalled := func() {
				t.Helper()
				agent.undisturbed("1.0\n", "run", "--", "tiny")
				agent.undisturbed("1.0\n", "code", "--env", "PYTHONPATH=lib", "import tiny; print(tiny.version)")
			}
			wantInstalled()
			agent.undisturbed(variables, "code", "--context", "c", cell)
			agent.undisturbed("main\n", "code", "-l", "bash", `[[ ${BASH_SOURCE[0]} == "$0" ]] && echo main`)

			// The release's guest would take a shell's command for Python.
			lasting := agent.command("run", "--context", "c", "--", "true")
			lasting.Path = filepath.Join(binDir, "submit")
			providertest.Start(t, lasting).Wait().WantStatus(125).WantInStderr("capability_unsupported", "older worker")

			// Neither a new secret nor a roll back disturbs the sandbox that the release started.
			token := filepath.Join(t.TempDir(), "token")
			testfleet.Check(t, os.WriteFile(token, []byte("a-secret-of-some-length"), 0o600))
			replaceWorker(binDir, config+fmt.Sprintf("  other: {policy: {network_egress: allowlist, network_allow: [api.test], "+
				"credentials: [{host: api.test, header: Authorization, value_file: %q}]}}\n", token))
			agent.undisturbed(variables, "code", "--context", "c", cell)
			replaceWorker(releasedDir, config)
			agent.undisturbed(variables, "code", "--context", "c", cell)
			replaceWorker(binDir, config)
			agent.undisturbed("", "run", "--", "touch background.go")
			agent.submit("result", "--wait", background).Want(0, "started\nsame\n")

			// At its next start it has the new defaults.
			worker.Signal(syscall.SIGTERM)
			killGuest(t, filepath.Join(worker.NodeDir(), provider))
			worker.Start(config)
			agent.submit("run", "--", "true").WantStatus(0)
			wantInstalled()
			agent.submit("run", "--", "python -m venv --without-pip new && ! new/bin/python -c 'import tiny'").WantStatus(0)
			agent.submit("code", "--context", "c", "--env", "TZ=JST-9", `import time; print(time.strftime("%z"))`).Want(0, "+0900\n")
			if provider == "local" {
				agent.submit("run", "--", "test -e /usr/src").WantStatus(1)
			}

			// The release can use a sandbox that its successor started.
			replaceWorker(releasedDir, config)
			agent.undisturbed("1.0\n", "code", "--context", "c", "import tiny; print(tiny.version)")
		})
	}
}

// killGuest ends the one sandbox in a provider's state directory.
func killGuest(t *testing.T, dir string) {
	t.Helper()
	records, _ := filepath.Glob(filepath.Join(dir, "guests", "*", "guest.json"))
	data, err := os.ReadFile(records[0])
	testfleet.Check(t, err)
	var record struct{ Guest process.Identity }
	testfleet.Check(t, json.Unmarshal(data, &record))
	testfleet.Check(t, record.Guest.Kill(testfleet.Context(t)))
}
