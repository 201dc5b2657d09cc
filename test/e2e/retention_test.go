package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestRetention_OnlyAnOperatorShortensIt(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	yardctl := func(args ...string) providertest.Outcome { return runAs(t, fleet.Operator.Path, "yardctl", args...) }
	js, err := jetstream.New(rawNATS(t, fleet, fleet.Operator))
	check(t, err)
	age := func(name string) time.Duration {
		stream, err := js.Stream(t.Context(), name)
		check(t, err)
		return stream.CachedInfo().Config.MaxAge
	}
	const day = 24 * time.Hour

	node := fleetStartNode(t, fleet, "audit: {retention: 1s}\nresults: {retention: 25h}\n")
	rawConnect(t, fleet, fleet.Agent("ada")).run("s", "true")
	wantEqual(t, "after a worker asked for less", []time.Duration{age("SY_AUDIT"), age("SY_STATE_acme")}, []time.Duration{30 * day, 7 * day})
	wantContains(t, node.Log(), "yardctl retention --audit 1s", "yardctl retention --results 25h")
	testfleet.Await(t, "the record", func() bool { return yardctl("audit").WantStatus(0).Stdout != "" })

	node.Signal(syscall.SIGTERM)
	node.Start("audit: {retention: 90d}\nresults: {retention: 10d}\n")
	testfleet.Await(t, "longer retentions", func() bool {
		return age("SY_AUDIT") == 90*day && age("SY_STATE_acme") == 10*day && age("SY_STATE_globex") == 10*day
	})
	node.Signal(syscall.SIGTERM)
	yardctl("retention", "--json").Want(0, `{"audit":"90d","results":"10d"}`+"\n")

	stream, err := js.Stream(t.Context(), "SY_AUDIT")
	check(t, err)
	deletesAll := fmt.Sprintf("deletes %d of them", stream.CachedInfo().State.Msgs) // a hand-over may have repeated the record
	testfleet.Await(t, "the record to be a second old", func() bool {
		return strings.Contains(yardctl("retention", "--audit", "1s").WantStatus(1).Stdout, "audit records for 1s "+deletesAll+" now")
	})
	yardctl("retention", "--audit", "30").WantStatus(2).WantInStderr("30d for days")
	yardctl("retention", "--audit", "1s", "--results", "24h", "--yes").WantStatus(1).WantInStderr("could run again")
	yardctl("audit").WantInStdout("acme/ada")
	yardctl("retention", "--audit", "365d").WantStatus(0).WantInStdout("365d")

	yardctl("retention", "--audit", "1s", "--results", "2d", "--yes").WantStatus(0).WantInStdout(deletesAll, "results for 2d deletes 0")
	testfleet.Await(t, "the record to go", func() bool { return yardctl("audit").WantStatus(0).Stdout == "" })
	yardctl("tenants", "add", "initech").WantStatus(0)
	wantEqual(t, "an old and a new tenant's", []time.Duration{age("SY_STATE_globex"), age("SY_STATE_initech")}, []time.Duration{2 * day, 2 * day})
}

func TestDurations_TakeDays_AndNoBareNumberWhereTheyDelete(t *testing.T) {
	t.Parallel()
	f := newFleet(t, `
worker: {timeout_ceiling: 2d}
audit: {retention: 30d}
profiles: {default: {idle_timeout: 1d, destroy_after: 1d12h, policy: {timeout: 1d, package_install: {min_age: 7d}}}}`)
	f.Worker(t, "check", "--print").WantStatus(0).WantInStdout("retention: 720h", "destroy_after: 36h", "min_age: 168h")
	f.Submit(t, "run", "--timeout", "0.5d", "--start-within", "0.25d", "--", "echo ran").Want(0, "ran\n")
	shell{t: t, fleet: f}.feed(`{"op":"run","command":"echo ran","timeout":"1d"}`, "batch").WantStatus(0).WantInStdout(`"stdout":"ran\n"`)
	f.Worker(t, "dev", "--idle-exit", "1d", "--config", filepath.Join(t.TempDir(), "absent.yaml")).WantStatus(1)
	for _, args := range [][]string{{"sessions", "destroy", "--idle-for", "30"}, {"tenants", "purge", "local", "--older-than", "100000"}} {
		providertest.Start(t, f.Command("yardctl", args...)).Wait().WantStatus(2).WantInStderr("has no unit")
	}

	for config, key := range map[string]string{
		"audit: {retention: 30}":                      "audit.retention",
		"results: {retention: '100000'}":              "results.retention",
		"profiles: {default: {destroy_after: 30}}":    "profiles.default.destroy_after",
		"profiles: {a: &a {destroy_after: 7}, b: *a}": "profiles.a.destroy_after",
	} {
		f.Worker(t, "check", "--config", writeFile(t, t.TempDir(), "c.yaml", config)).WantStatus(1).WantInStderr(key+": ", "has no unit")
	}
}

func TestAudit_ShippedConfigurationsKeepNoCommand(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, binDir, 1)
	config := strings.Replace(readFile(t, c.Dir, "worker", "config.yaml"), "worker.creds", filepath.Join(c.Dir, "worker", "worker.creds"), 1)
	c.NewWorker().Start(config)
	runAs(t, c.Agent(), "submit", "run", "--", "true --token hush").WantStatus(0)
	var audit string
	testfleet.Await(t, "the record", func() bool {
		audit = c.Yardctl("audit", "--json").WantStatus(0).Stdout
		return audit != ""
	})
	if strings.Contains(audit, "hush") {
		t.Errorf("the audit holds the command: %s", audit)
	}
	wantContains(t, readFile(t, "../../deploy/kubernetes/config.yaml"), "record: digest")
}
