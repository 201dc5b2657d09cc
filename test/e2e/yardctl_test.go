package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func runAs(t *testing.T, credentials, program string, args ...string) providertest.Outcome {
	t.Helper()
	return rig.Start(t, credentials, filepath.Join(binDir, program), args...).Wait()
}

func TestInitWritesAFleetThatRunsAndGrowsWithNoRestart(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1)
	check(t, filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
		if info, _ := entry.Info(); info.Mode().Perm()&0o077 != 0 && !strings.Contains(path, "/data") {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
	c.Yardctl("status", "--check").WantStatus(1).WantInStdout("no worker takes new sessions")
	config := strings.Replace(readFile(t, c.Dir, "worker", "config.yaml"), "worker.creds", filepath.Join(c.Dir, "worker", "worker.creds"), 1)
	c.NewWorker().Start(config + "  small: {}\n")
	runAs(t, c.Agent(), "submit", "run", "--", "echo first").Want(0, "first\n")
	c.Yardctl("status", "--check").WantStatus(0).WantInStdout("Agents can be upgraded")

	key := filepath.Join(t.TempDir(), "key")
	add := []string{"keys", "add", "--tenant", "globex", "--agent", "bob", "--profile", "small", "--out", key}
	c.Yardctl(add...).WantStatus(1).WantInStderr("tenants add")
	c.Yardctl("tenants", "add", "globex", "--sandboxes", "1", "--stored", "1GiB").WantStatus(0)
	c.Yardctl("tenants", "add", "Globex").WantStatus(1).WantInStderr("already")
	c.Yardctl(append(add, "--out", "/proc/unwritable")...).WantStatus(1)
	c.Yardctl("keys", "list", "--agent", "bob").WantInStdout("revoked")
	c.Yardctl("tenants", "purge", "default", "--older-than", "1h").WantStatus(1).WantInStderr("could run again")
	c.Yardctl("tenants", "purge", "default", "--older-than", "2d").WantStatus(0)
	c.Yardctl(add...).WantStatus(0)
	c.Yardctl(add...).WantStatus(1).WantInStderr("not written over")
	runAs(t, key, "submit", "run", "--", "echo kept > file").WantStatus(0)
	runAs(t, key, "submit", "run", "--profile", "default", "--", "true").WantStatus(125).WantInStderr("permission_denied")
	runAs(t, key, "submit", "run", "--session", "second", "--", "true").WantStatus(125).WantInStderr("quota_exceeded")
	c.Yardctl("tenants", "set", "globex", "--sandboxes", "0").WantStatus(0)
	c.Yardctl("tenants", "list", "--json").WantInStdout(`{"name":"globex","quotas":{"waiting":10000,"running":0,"background":0,"sandboxes":0,"stored_bytes":1073741824}}`)
	runAs(t, key, "submit", "run", "--session", "second", "--", "true").WantStatus(0)

	old := writeFile(t, t.TempDir(), "old", readFile(t, key))
	c.Yardctl("keys", "rotate", "--tenant", "globex", "--agent", "bob", "--out", key).WantInStdout("added", "retired")
	runAs(t, key, "submit", "run", "--", "cat file").Want(0, "kept\n")
	runAs(t, key, "submit", "run", "--profile", "default", "--", "true").WantStatus(125)
	runAs(t, old, "submit", "run", "--", "true").WantStatus(125).WantInStderr("unauthenticated")
	runAs(t, key, "yardctl", "status").WantStatus(1).WantInStderr(`needs "operator"`)

	// The servers remember what they were told since init.
	c.Kill(0)
	c.Yardctl("status").WantStatus(1).WantInStderr("cannot reach NATS")
	c.Start(0)
	runAs(t, key, "submit", "run", "--", "cat file").Want(0, "kept\n")
	runAs(t, old, "submit", "profiles").WantStatus(125).WantInStderr("unauthenticated")

	// The root secret gives a further operator.
	again := filepath.Join(t.TempDir(), "again")
	c.Yardctl("init", again, "--url", "tls://127.0.0.1", "--root-secret", filepath.Join(c.Dir, "root.secret"), "--operator", "second").WantStatus(0)
	rootOf := func(path string) any { return parse[map[string]any](t, readFile(t, path))["root_key"] }
	wantEqual(t, "the new operator's fleet", rootOf(filepath.Join(again, "operators", "second.creds")), rootOf(c.Operator()))
}

func TestTenantThatDoesNotFitStopsNoOther(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1, "--storage", "20MiB", "--agent", "default/agent,second/agent,third/agent")
	c.NewWorker().Start(fleetPlainConfig)
	runAs(t, c.Agent(), "submit", "run", "--", "true").WantStatus(0)
	c.Yardctl("status", "--check").WantStatus(1).WantInStdout("tenant third")
	c.Yardctl("tenants", "set", "third", "--stored", "0").WantStatus(0)
	c.Yardctl("status", "--check").WantStatus(0)
}

func TestCrashAfterARotationAuditsNothingTwice(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	ada.run("s", "true")
	key := filepath.Join(t.TempDir(), "key")
	runAs(t, fleet.Operator.Path, "yardctl", "keys", "rotate", "--tenant", "acme", "--agent", "ada", "--out", key).WantStatus(0)
	node.Signal(syscall.SIGKILL)
	node.Start(fleetPlainConfig)
	runAs(t, key, "submit", "run", "--session", "s", "--", "true").WantStatus(0)
	wantEqual(t, "refusals", node.Count("refused"), 0)
}

func TestInitRefusesABadPlanAndWritesNothing(t *testing.T) {
	t.Parallel()
	for want, flags := range map[string]string{
		"three or more":   "--url tls://a --url tls://b",
		"tls://HOST:PORT": "--url http://a",
		"all be tls":      "--url tls://a tls://b nats://c",
		"named twice":     "--url tls://a,tls://b,tls://a",
		"TENANT/AGENT":    "--url tls://a --agent solo",
		"letters, digits": "--url tls://a --agent t/../x",
		"already":         "--url tls://a --agent t/a --agent T/b",
		"is kept for":     "--url tls://a --worker worker",
		"not a size":      "--url tls://a --storage lots",
	} {
		dir := filepath.Join(t.TempDir(), "fleet")
		runAs(t, "", "yardctl", append([]string{"init", dir}, strings.Fields(flags)...)...).WantInStderr(want)
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			t.Errorf("%s left %v", flags, entries)
		}
	}
	used := filepath.Dir(writeFile(t, t.TempDir(), "root.secret", "mine"))
	runAs(t, "", "yardctl", "init", used, "--url", "tls://a").WantStatus(1).WantInStderr("not empty")
	runAs(t, "", "yardctl", "init", t.TempDir(), "--url", "nats://a.test").WantStatus(0).WantInStderr("unencrypted")
}

func TestRevokingEndsAKeysJobsWaitingWorkAndChannels(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada, successor := rawConnect(t, fleet, fleet.Agent("ada")), rawConnect(t, fleet, fleet.Agent("ada"))
	finish := fleetRunning(ada, client.Command("echo ran > tally; echo up; sleep 600"), client.Options{Session: "s", ID: "running"})
	queued := ada.start(client.Command("echo queued >> tally"), client.Options{Session: "s", ID: "queued"})

	runAs(t, fleet.Operator.Path, "yardctl", "keys", "revoke", "--key", ada.Record.Key.String()[:12]).WantStatus(0)
	result, _ := finish("")
	wantEqual(t, "what the revoked agent hears", wire.CodeOf(result.Err()), wire.CodeUnauthenticated)
	successor.wantOutput("s", "cat tally; grep -lx sleep /proc/*/comm; true", "ran\n")
	task, err := successor.client.Task(queued.Handle(), nil, nil)
	check(t, err)
	successor.wantResult(task, wire.StatusRefused, wire.CodeUnauthenticated)
	keys := parse[[]struct{ Revoked bool }](t, runAs(t, fleet.Operator.Path, "yardctl", "keys", "list", "--json").Stdout)
	wantEqual(t, "the keys", keys, []struct{ Revoked bool }{{false}, {true}})
}

func TestStatusDrainAndSessions(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	yardctl := func(args ...string) providertest.Outcome { return runAs(t, fleet.Operator.Path, "yardctl", args...) }
	names := func(args ...string) (all []string) {
		for _, s := range parse[[]operator.Session](t, yardctl(append(args, "--json")...).WantStatus(0).Stdout) {
			all = append(all, s.Session)
		}
		return all
	}
	first := fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	ada.run("pinned", "touch file")
	second := fleetStartNode(t, fleet, "worker: {max_protocol: 1}\nprofiles: {default: {policy: {timeout: 5m}}, rare: {}}\n")
	yardctl("status", "--check").WantStatus(1).WantInStdout("disagree about the profile default", "do not upgrade agents")

	yardctl("drain", "nobody").WantStatus(1).WantInStderr("no node")
	yardctl("drain", first.ID(), "--stay").WantStatus(0)
	yardctl("status").WantStatus(0).WantInStdout("draining")
	wantEqual(t, "a new session's worker", ada.run("new \x1b[31m", "true").Worker, second.ID())
	wantEqual(t, "an old session's worker", ada.run("pinned", "ls file").Worker, first.ID())
	ada.wantResult(ada.start(client.Command("true"), client.Options{Profile: "rare", Session: "rare"}), wire.StatusCompleted, "")
	yardctl("undrain", first.ID()).WantStatus(0)
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "busy"})
	yardctl("sessions", "list").WantInStdout(`new \x1b[31m`)
	wantEqual(t, "idle for an hour", names("sessions", "list", "--idle-for", "1h"), nil)
	testfleet.Await(t, "three sessions to be idle", func() bool { return len(names("sessions", "destroy", "--idle-for", "2s", "--dry-run")) == 3 })
	wantEqual(t, "another agent's", names("sessions", "destroy", "--agent", "bob"), nil)
	yardctl("sessions", "destroy").WantStatus(1).WantInStderr("--all")

	second.Signal(syscall.SIGTERM)
	yardctl("status", "--check").WantStatus(1).WantInStdout("node " + second.ID() + " is gone")
	wantEqual(t, "destroyed", names("sessions", "destroy", "--idle-for", "2s", "--force"), []string{"new \x1b[31m", "pinned", "rare"})
	wantEqual(t, "left", names("sessions", "list"), []string{"busy"})
	finish("")
	ada.wantOutput("pinned", "ls", "")
}

func TestAuditTellsWhatAnAgentRanAndWasDenied(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, "audit: {record: command}\nprofiles: {default: {policy: {network_egress: allowlist, network_allow: [allowed.test]}}}\n")
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	following := rig.Start(t, fleet.Operator.Path, filepath.Join(binDir, "yardctl"), "audit", "--follow")
	rawConnect(t, fleet, fleet.Agent("bob")).run("s", "echo bob")
	ada.wantResult(ada.start(client.Command("exit 3 # \x1b"), client.Options{Env: map[string]string{"TOKEN": "hush"}}), wire.StatusCompleted, "")
	rawWantRefusal(t, ada.send(ada.envelope("denied", wire.ExecutionRequest{Op: wire.OpInstall, Session: "s", Packages: []string{"hush"}})), wire.CodePermissionDenied)
	ada.run("s", `exec 3<>/dev/tcp/127.0.0.1/61128; printf 'CONNECT denied.test:443 HTTP/1.1\r\n\r\n' >&3; cat <&3; echo last`)
	following.Await(`exit 3  exit 3 # \x1b`)
	following.Await("echo last")

	records := func(flags ...string) (summary []string) {
		text := runAs(t, fleet.Operator.Path, "yardctl", append([]string{"audit", "--json"}, flags...)...).WantStatus(0).Stdout
		if strings.Contains(text, "hush") {
			t.Errorf("the audit holds a variable, or what was denied: %s", text)
		}
		for line := range strings.Lines(text) {
			r := parse[audit.Record](t, line)
			summary = append(summary, string(r.Op)+" "+string(r.Status))
		}
		return summary
	}
	wantEqual(t, "Ada's records", records("--tenant", "acme", "--agent", "ada", "--since", "yesterday"),
		[]string{"run completed", "install refused", "egress refused", "run completed"})
	wantEqual(t, "those of an hour ago", records("--until", "1h"), nil)
	wantEqual(t, "another tenant's", records("--tenant", "globex"), nil)
}

func TestYardctlStartsTheLocalFleet(t *testing.T) {
	t.Parallel()
	f := newFleet(t, fleetPlainConfig)
	yardctl := func(args ...string) providertest.Outcome {
		return providertest.Start(t, f.Command("yardctl", args...)).Wait()
	}
	yardctl("status", "--check").WantStatus(0).WantInStderr("started the local fleet")
	key := filepath.Join(t.TempDir(), "key")
	yardctl("tenants", "add", "guests").WantStatus(0)
	yardctl("keys", "add", "--tenant", "guests", "--agent", "visitor", "--out", key).WantStatus(0)
	runAs(t, key, "submit", "run", "--", "echo hello").Want(0, "hello\n")
}
