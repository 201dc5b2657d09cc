package e2e

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSIGHUP_ReloadsAWorkerAndLosesNoJob(t *testing.T) {
	t.Parallel()
	const listen = "worker: {listen: '127.0.0.1:0'}\n"
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, listen+"profiles: {default: {env: {V: old}}}")
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	finish := fleetRunning(ada, client.Command("echo up; cat; echo $V"), client.Options{Session: "a"})
	queued := ada.start(client.Command("echo $V"), client.Options{Session: "a"})

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	unserved := fleet.Worker.File
	unserved.NATSJWT = ""
	for _, bad := range []struct{ config, cause string }{
		{"profiles: {default: {policy: {memory: 1}}}", "unknown key"},
		{"", "holds no keys"},
		{fmt.Sprintf("worker: {listen: '%s'}", taken.Addr()), "worker.listen"},
		{"worker: {credentials: " + filepath.Join(t.TempDir(), "absent") + "}", "no such file"},
		{"worker: {credentials: " + testfleet.Start(t).Worker.Path + "}", "another fleet's, which"},
		{"worker: {credentials: " + writeFile(t, t.TempDir(), "creds", string(unserved.JSON())) + "}", "NATS refuses"},
	} {
		wantEqual(t, "the reload of "+bad.config, node.Reload(bad.config), false)
		wantContains(t, node.Log(), bad.cause)
	}
	wantEqual(t, "the hand-overs", node.Count("hand_over"), 0)
	ada.wantOutput("b", "echo $V", "old\n")

	wantEqual(t, "the reload", node.Reload(listen+"profiles: {default: {env: {V: new}}}"), true)
	result, output := finish("typed\n")
	wantEqual(t, "the running job", []any{result.Status, output}, []any{wire.StatusCompleted, "up\ntyped\nold\n"})
	wantEqual(t, "the waiting job", string(ada.wantResult(queued, wire.StatusCompleted, "").Stdout), "new\n")
	status, _ := httpGet(t, node.URL()+"/readyz")
	wantEqual(t, "/readyz at its first address", status, http.StatusOK)
}

func TestCheckOfTheFleet_SaysWhatAReloadThenDoes(t *testing.T) {
	t.Parallel()
	const before = "profiles: {default: {}, patient: {}, small: {}, renamed: {}, shared: {}, brief: {}, closed: {}}"
	const harmless = "profiles: {default: {}, patient: {idle_timeout: 1h}, small: {policy: {pids: 99}}, renamed: {}, shared: {}, brief: {}, closed: {}}"
	const harmful = "profiles: {default: {}, patient: {}, small: {}, other: {}, shared: {scope: per_runtime}, brief: {destroy_after: 1ms}, closed: {tenants: [globex]}}"
	fleet := testfleet.Start(t)
	node := fleetStartNode(t, fleet, before)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	guest := func(profile string) string {
		task := ada.start(client.Command("test -e /dev/shm/mark && echo same || touch /dev/shm/mark"), client.Options{Profile: profile, Session: "s"})
		return string(ada.wantResult(task, wire.StatusCompleted, "").Stdout)
	}
	for _, profile := range []string{"default", "patient", "small", "renamed", "shared", "brief", "closed"} {
		guest(profile)
	}
	effects := func(config string, status int) (rows []string) {
		t.Helper()
		for line := range strings.Lines(providertest.Start(t, node.Command(config, "check", "--fleet")).Wait().WantStatus(status).Stdout) {
			if effect, ok := strings.CutSuffix(strings.Join(strings.Fields(line), " "), " acme ada - s "+node.ID()); ok {
				rows = append(rows, effect)
			}
		}
		return rows
	}
	wantEqual(t, "no change", effects(before, 0), nil)
	wantEqual(t, "a harmful change", effects(harmful, 1), []string{"destroyed brief", "stranded renamed", "stranded shared", "refused closed"})
	wantEqual(t, "a harmless change", effects(harmless, 0), []string{"restarts small"})
	wantEqual(t, "the sandbox after the checks", guest("small"), "same\n")

	wantEqual(t, "the reload", node.Reload(harmless), true)
	wantEqual(t, "the sandboxes", []string{guest("default"), guest("patient"), guest("small")}, []string{"same\n", "same\n", ""})
	wantEqual(t, "the change, once made", effects(harmless, 0), nil)
}
