package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestInit_WritesAConfigurationThatWorks(t *testing.T) {
	t.Parallel()
	for _, preset := range []string{"coding", "analysis"} {
		t.Run(preset, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, "# mine\n")
			f.Worker(t, "init", "--preset", preset).WantStatus(1).WantInStderr("--force")
			wantEqual(t, "the file", readFile(t, f.Config), "# mine\n")
			f.Worker(t, "init", "--preset", preset, "--force").WantStatus(0).WantInStdout(f.Config)
			f.Worker(t, "init", "--preset", preset, "--config", "-").Want(0, readFile(t, f.Config))

			for warning := range strings.Lines(f.Worker(t, "check").WantStatus(0).WantInStdout(f.Config+" is valid", "default *").Stderr) {
				if !strings.Contains(warning, "no cgroup to itself") && !strings.Contains(warning, "see package_installers") { // the host's doing
					t.Errorf("the preset draws the %s", warning)
				}
			}
			wantEqual(t, "the worker's pid", f.WorkerPID(), 0)
			f.Submit(t, "code", "print(1)").Want(0, "1\n")
		})
	}
}

func TestInit_ThePresetForTasksIsValid(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "# mine\n")
	f.Worker(t, "init", "--preset", "tasks", "--force").WantStatus(0)
	f.Worker(t, "check").WantStatus(0).WantInStdout("images=docker.io/library/*", "give root inside a local sandbox")
}

func TestCheck_PrintsAConfigurationThatReadsBackTheSame(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "profiles: {mine: {policy: {timeout: 90}}}")
	printed := f.Worker(t, "check", "--print").WantStatus(0).WantInStdout("default_profile: mine", "timeout: 1m30s", "concurrency: 32").Stdout
	f.Worker(t, "check", "--print", "--config", writeFile(t, t.TempDir(), "again.yaml", printed)).Want(0, printed)
}

func TestCheck_WarnsOfAFileWithNoKeys(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "# all gone\n")
	f.Worker(t, "check").WantStatus(0).WantInStderr(f.Config + " holds no keys")
}

func TestABadConfiguration_NamesFileLineAndKey(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ text, place, advice string }{
		"AnUnknownKey":      {"profiles:\n  p:\n    policy:\n      memory: 1\n", ":4: profiles.p.policy.memory", "memory_mb"},
		"ABadValue":         {"\nworker:\n  concurrency: many\n", ":3: worker.concurrency", "number"},
		"AnUnknownProvider": {"profiles:\n  p:\n    type: nope\n", ":3: profiles.p.type", "subprocess"},
		"AProvidersOwnKey":  {"profiles:\n  p:\n    local:\n      imagery: x\n", ":4: profiles.p.local.imagery", "unknown key"},
		"AnUnknownRule":     {"profiles:\n  p:\n    local:\n      package_rules: {python: [nope]}\n", ":4: profiles.p.local.package_rules", "nope"},
		"AboveTheCeiling":   {"profiles:\n  p:\n    policy:\n      timeout: 2h\n", ":4: profiles.p.policy.timeout", "timeout_ceiling"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, c.text)
			for _, command := range []string{"check", "dev", "run"} {
				f.Worker(t, command).Want(1, "").WantInStderr(f.Config+c.place, c.advice)
			}
			wantContains(t, newShell(t, f).wantRefusal(wire.CodeFleetUnavailable, "run", "true"), f.Config+c.place, c.advice)
		})
	}
}

func TestPaths_FollowXDGAndNeverTheCurrentDirectory(t *testing.T) {
	t.Parallel()
	state, config, here := t.TempDir(), t.TempDir(), t.TempDir()
	f := providertest.NewFleet(t, binDir, "", "SANDYARD_HOME=", "SANDYARD_CONFIG=", "XDG_STATE_HOME="+state, "XDG_CONFIG_HOME="+config)
	f.Home = filepath.Join(state, "sandyard")
	for _, name := range []string{"config.yaml", "sandyard.yaml", "sandyard/config.yaml"} {
		writeFile(t, here, name, "profiles: {planted: {}}")
	}
	profiles := func() providertest.Outcome {
		cmd := f.Command("submit", "profiles")
		cmd.Dir = here
		return providertest.Start(t, cmd).Wait().WantStatus(0)
	}

	profiles().WantInStdout("default *", "2m0s")
	info, err := os.Stat(f.Home)
	check(t, err)
	wantEqual(t, "the state directory's mode", info.Mode().Perm(), 0o700)
	f.Worker(t, "init").WantStatus(0).WantInStdout(filepath.Join(config, "sandyard", "config.yaml"))
	profiles().WantInStdout("10m0s")
}

func TestAChangedConfiguration_IsReloadedUnderARunningJob(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "profiles: {default: {env: {V: old}}}")
	held, other := newShell(t, f), shell{t: t, fleet: f}
	other.run("touch f; echo $V").Want(0, "old\n")
	release, pid := held.hold(), f.WorkerPID()

	f.Configure(t, "profiles: {default: {env: {V: new}}}")
	other.run("ls; echo $V").Want(0, "f\nnew\n").WantInStderr("reloaded")
	wantEqual(t, "the next stderr", other.run("true").Stderr, "")
	release()
	held.run("echo $V").Want(0, "new\n")
	wantEqual(t, "the worker's pid", f.WorkerPID(), pid)
}

func TestABrokenConfiguration_IsReportedAndLeavesTheFleetUp(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "")
	sh := newShell(t, f)
	release, pid := sh.hold(), f.WorkerPID()

	f.Configure(t, "\nprofils: {}")
	wantContains(t, sh.wantRefusal(wire.CodeFleetUnavailable, "run", "touch ran"), f.Config+":2: profils")
	check(t, os.Remove(f.Config))
	wantContains(t, sh.wantRefusal(wire.CodeFleetUnavailable, "run", "touch ran"), f.Config)
	release()

	f.Configure(t, "")
	if o := sh.run("ls").Want(0, ""); strings.Contains(o.Stderr, "started") || f.WorkerPID() != pid {
		t.Errorf("%v\nwant the fleet of pid %d still", o, pid)
	}
}
