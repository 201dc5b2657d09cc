package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// bin holds this program as "worker", beside Sandyard's guest and submit.
var bin string

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the checks mostly wait
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if bin, err = os.MkdirTemp("", "custom-worker-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(bin) }()
	const programs = "github.com/sandyard-project/sandyard/cmd/"
	for name, source := range map[string]string{"worker": ".", "guest": programs + "guest", "submit": programs + "submit"} {
		cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(bin, name), source)
		if built := os.Getenv("SANDYARD_TEST_BIN"); built != "" && name != "worker" {
			cmd = exec.Command("cp", filepath.Join(built, name), bin)
		}
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, output)
		}
	}
	m.Run()
	return nil
}

func TestConformance(t *testing.T) {
	t.Parallel()
	backend := providertest.HostBackend(bin, "prepared")
	backend.Block = "setup: touch ~/.prepared"
	backend.Claims = providertest.LocalClaims()
	providertest.Run(t, backend)
}

func TestPrepared_SetsUpEachVolumeOnce(t *testing.T) {
	t.Parallel()
	fleet := providertest.NewFleet(t, bin, "profiles: {default: {type: prepared, prepared: {setup: echo x >> tally}}}")
	box := fleet.Session(t, "default")
	box.Want("cat tally", "x\n")
	fleet.Worker(t, "stop").WantStatus(0)
	box.Want("cat tally; rm tally", "x\n")
	box.OK(client.Destroy(client.DestroyOptions{}))
	box.Want("cat tally", "x\n")
}

func TestPrepared_KeepsTheDiskLimitOfLocal(t *testing.T) {
	t.Parallel()
	fleet := providertest.NewFleet(t, bin, "profiles: {default: {type: prepared, policy: {disk_mb: 1}}}")
	r := fleet.Session(t, "default").Do(client.Command("head -c 2000000 /dev/urandom > big"), client.Options{})
	if wire.CodeOf(r.Err()) != wire.CodeQuotaExceeded {
		t.Errorf("got %s, %v; want %s", r.Status, r.Err(), wire.CodeQuotaExceeded)
	}
}

func TestPrepared_ExplainsAFailedSetupAndKeepsNothing(t *testing.T) {
	t.Parallel()
	fleet := providertest.NewFleet(t, bin, "profiles: {default: {type: prepared, prepared: {setup: 'echo no luck >&2; exit 3'}}}")
	r := fleet.Session(t, "default").Do(client.Command("true"), client.Options{})
	if wire.CodeOf(r.Err()) != wire.CodeProviderUnavailable || !strings.Contains(r.Error.Message, "exit code 3: no luck") {
		t.Errorf("error = %v, want provider_unavailable with the setup's words", r.Err())
	}
	if volumes := providertest.HostBackend(bin, "prepared").Volumes(t, fleet); len(volumes) > 0 {
		t.Errorf("volumes = %v, want none", volumes)
	}
}

func TestPrepared_RejectsAnUnknownKey(t *testing.T) {
	t.Parallel()
	fleet := providertest.NewFleet(t, bin, "profiles: {default: {type: prepared, prepared: {set_up: 'true'}}}")
	fleet.Worker(t, "check").WantStatus(1).WantInStderr("config.yaml:1", `"setup"`)
}

func TestPinned_PermitsOnlyExactVersions(t *testing.T) {
	t.Parallel()
	config, err := os.ReadFile("config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	box := providertest.NewFleet(t, bin, string(config)).Session(t, "default")
	box.Want("cat NOTES", "Work in src.\n")
	for _, spec := range []string{"demo", "demo>=1", "demo==1.*"} {
		if r := box.Do(client.Install("python", spec), client.Options{}); r.Status != wire.StatusRefused || !strings.Contains(r.Error.Message, `"pinned" refuses it (name one exact version`) {
			t.Errorf("install %s: %s, %v; want a refusal that names the rule and its reason", spec, r.Status, r.Err())
		}
	}

	box.Require("pip3")
	box.OK(client.Code("python", `
import zipfile
with zipfile.ZipFile("wheels/demo-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("demo.py", "answer = 42")
    wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
    wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("demo-1.0.dist-info/RECORD", "")
`))
	box.OK(client.Install("python", "demo==1.0"))
	box.Want("python3 -c 'import demo; print(demo.answer)'", "42\n")
}
