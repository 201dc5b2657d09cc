//go:build systemd

package systemd

import (
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// patience is long, since the machine is emulated.
const patience = 5 * time.Minute

func await(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func awaitLog(t *testing.T, text string) {
	t.Helper()
	await(t, text, func() bool { return strings.Contains(sh(t, "journalctl -o cat -u sandyard-worker"), text) })
}

func want(t *testing.T, script, output string) {
	t.Helper()
	if got := sh(t, script); !strings.Contains(got, output) {
		t.Fatalf("%s printed %q, want %q in it", script, got, output)
	}
}

// install makes a fleet of one server, which runs in this process, and starts the worker's unit.
func install(t *testing.T) {
	t.Chdir("/root")
	sh(t, `yardctl init fleet --url tls://localhost --storage 6GiB --agent acme/coder
		mkdir -p /etc/sandyard/gateway
		cp -r fleet/worker /etc/sandyard
		cp fleet/agents/acme/coder.creds /etc/sandyard/gateway/agent.creds
		cd /etc/sandyard
		printf '%s\n' 'worker: {credentials: worker.creds}' 'profiles:' '  default: {policy: {memory_mb: 64, cpu: 1}}' >worker/config.yaml
		chown -R sandyard: worker
		chown -R sandyard-gateway: gateway`)
	t.Setenv("SANDYARD_CREDS", "/root/fleet/agents/acme/coder.creds")
	t.Chdir("fleet/nats-0")
	options, err := server.ProcessConfigFile("nats.conf")
	check(t, err)
	options.NoSigs = true
	nats, err := server.NewServer(options)
	check(t, err)
	nats.Start()
	t.Cleanup(nats.Shutdown)
	await(t, "NATS", func() bool { return nats.ReadyForConnections(time.Second) })
	sh(t, "systemctl start sandyard-worker")
	awaitWorker(t)
}

func awaitWorker(t *testing.T) {
	t.Helper()
	await(t, "the worker", func() bool { return exec.Command("submit", "run", "--", "true").Run() == nil })
}

func TestUnits(t *testing.T) {
	if os.Getenv(insideVariable) == "" {
		boot(t)
		return
	}
	defer func() {
		if t.Failed() {
			t.Log(sh(t, "journalctl -o cat -n 60 -u 'sandyard-*'"))
		}
	}()
	t.Log(sh(t, "systemctl --version | head -1; ls /sys/fs/cgroup/cgroup.controllers"))
	install(t)
	const (
		mainPID = "systemctl show -P MainPID sandyard-worker"
		// Only a cgroup can show that it has killed.
		kills   = "grep -h '^oom_kill ' /sys/fs/cgroup/sandyard.slice/sandyard-sandboxes.service/sandyard-*/jobs/memory.events"
		overrun = "submit run --timeout 4m -- 'head -c 200M /dev/zero | tail' 2>&1 || true"
		// A sandbox loses its shared memory when it stops.
		sameSandbox = "submit run -- 'cat /dev/shm/mark'"
	)
	sh(t, "submit run -- 'echo awake > /dev/shm/mark'")

	t.Run("AJobOverItsMemoryLeavesTheWorker", func(t *testing.T) {
		before := sh(t, mainPID)
		want(t, overrun, "memory")
		want(t, kills, "oom_kill 1")
		want(t, sameSandbox, "awake")
		want(t, mainPID, before)
	})
	t.Run("ASpareBringsItsCgroupAndLimits", func(t *testing.T) {
		session := 0
		await(t, "a sandbox in a spare's cgroup", func() bool {
			session++
			return regexp.MustCompile(`-[A-Z2-7]{26}/jobs`).MatchString(sh(t, `submit run --session "s$1" -- 'cat /proc/self/cgroup'`, strconv.Itoa(session)))
		})
		name := "s" + strconv.Itoa(session)
		want(t, strings.Replace(overrun, "run", "run --session "+name, 1), "memory")
		want(t, kills+" | grep -c 'oom_kill 1'", "2")
		sh(t, "submit destroy "+name)
	})
	t.Run("ARestartKeepsASandboxAndItsLimits", func(t *testing.T) {
		sh(t, "systemctl daemon-reload; systemctl restart sandyard-worker")
		await(t, "the new worker", func() bool {
			return strings.Count(sh(t, "journalctl -o cat -u sandyard-worker"), "joined the fleet") > 1
		})
		want(t, sameSandbox, "awake")
		want(t, overrun, "memory")
		want(t, kills, "oom_kill 2")
	})
	t.Run("AReloadKeepsTheProcess", func(t *testing.T) {
		before := sh(t, mainPID)
		sh(t, "echo '  second: {}' >>/etc/sandyard/worker/config.yaml; systemctl reload sandyard-worker")
		awaitLog(t, "reloaded the configuration")
		want(t, "submit run --profile second -- 'echo served'", "served")
		want(t, sameSandbox, "awake")
		want(t, mainPID, before)
	})
	t.Run("CheckNamesAUnitThatIsNotDelegated", func(t *testing.T) {
		const script = `systemd-run --quiet --wait --pipe --setenv HOME --unit "$1" -p Delegate="$1" worker check 2>&1`
		for delegate, named := range map[string]bool{"no": true, "yes": false} {
			if got := sh(t, script, delegate); strings.Contains(got, delegate+".service is not delegated") != named {
				t.Errorf("with Delegate=%s, worker check printed %q", delegate, got)
			}
		}
	})
	t.Run("TheGatewayServes", func(t *testing.T) {
		sh(t, "systemctl start sandyard-gateway")
		await(t, "a list of sandboxes", func() bool {
			key, _ := os.ReadFile("/var/lib/sandyard-gateway/keys") // without it, the request is refused
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://127.0.0.1:8780/v2/sandboxes", nil)
			check(t, err)
			request.Header.Set("X-API-Key", strings.TrimSpace(string(key)))
			response, err := http.DefaultClient.Do(request)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	})
	t.Run("StoppingTheSandboxesKeepsTheirFiles", func(t *testing.T) {
		sh(t, "submit run -- 'echo kept > f'; systemctl stop sandyard-sandboxes; systemctl start sandyard-worker")
		awaitWorker(t)
		want(t, "submit run -- '! test -e /dev/shm/mark && cat f'", "kept")
	})
}
