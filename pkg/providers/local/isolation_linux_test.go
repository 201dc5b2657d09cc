package local

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSandbox_SeesNothingOfTheHost(t *testing.T) {
	t.Parallel()
	settings := limited(t)
	p := hosttest.Provider(t, New, settings)
	hosttest.Open(t, p, providers.Ref{Scope: wire.Digest{1}}).Want("touch neighbour ~/neighbour /tmp/neighbour /dev/shm/neighbour; sleep 600 &", "")
	box := hosttest.Open(t, p, providers.Ref{})

	box.Want("find /workspace /home /tmp /dev/shm /var -mindepth 1 | sort", "/home/agent\n/var/run\n/var/tmp\n")
	box.Want("ls -d /root /sys/class /sys/firmware /run/systemd /etc/shadow 2>/dev/null; cat /proc/keys; set /proc/[0-9]*; echo $#", "2\n")
	box.Want("tail -n +3 /proc/net/dev | cut -d: -f1 | xargs; tail -n +2 /proc/net/unix; hostname", "lo\nsandbox\n")
	box.Want(`tr '\0' ' ' < /proc/1/cmdline; ls /proc/self/fd | xargs`, "sandyard-guest serve 0 1 2 3\n")
	box.Want("env | cut -d= -f1 | sort | xargs",
		"HOME LANG LOGNAME NODE_PATH PATH PWD PYTHONUNBUFFERED PYTHONUSERBASE SANDYARD_JOB SHELL SHLVL TMPDIR USER _\n")
	box.Want("for d in / /usr /etc /dev /home /.sandyard; do touch $d/x 2>/dev/null && echo $d; done; ! chmod u+w /.sandyard/guest", "")
	if ids := strings.Fields(box.OK(hosttest.Command("cat /proc/self/uid_map"))); ids[1] == "0" || ids[2] != "1" {
		t.Errorf("uid_map = %v, want one id that is not the host's root", ids)
	}
}

func TestSandbox_RunsOrdinaryPrograms(t *testing.T) {
	t.Parallel()
	box := open(t, limited(t))
	box.Want("whoami; echo hi > /dev/stdout; awk 'BEGIN { print 1 }'; cat <(echo 2); cat /dev/stdin", "agent\nhi\n1\n2\n")
	const code = `
import multiprocessing, os, socket
print(multiprocessing.Pool(2).map(abs, [-1, -2]), os.ttyname(os.openpty()[1]))
with socket.create_server(("localhost", 0)) as server:
    socket.create_connection(server.getsockname())
`
	if got, want := box.OK(python(code)), "[1, 2] /dev/pts/0\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	box.Require("git")
	box.Want("git init -q . && echo made", "made\n")
}

func TestSandbox_HasNoPrivileges(t *testing.T) {
	t.Parallel()
	box := open(t, hosttest.Settings(t))
	box.Want(`grep -E '^(Cap|SigIgn|SigBlk)' /proc/self/status | cut -f2 | uniq`, "0000000000000000\n")
	box.Want(`grep -hE '^Cap(Prm|Eff|Inh|Amb)' /proc/1/task/*/status | cut -f2 | uniq`, "0000000000000000\n")
	box.Want(`grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status | xargs`, "NoNewPrivs: 1 Seccomp: 2\n")
	box.Want("! unshare --user true", "")
	if o := box.Do(python("import socket; socket.socket(socket.AF_VSOCK)")); !strings.Contains(o.Stderr, "not supported") {
		t.Errorf("making a vsock: %v, want it unsupported", o)
	}
}

func TestGuest_CannotBeKilledTracedOrLimited(t *testing.T) {
	t.Parallel()
	const code = `
import ctypes, os, resource
libc = ctypes.CDLL(None)
threads = [int(t) for t in os.listdir("/proc/1/task")]
for _ in range(20):
    for thread in threads:
        for signal in range(1, 65):
            os.kill(thread, signal)
            libc.sigqueue(thread, signal, None)
PTRACE_ATTACH = 16
assert all(libc.ptrace(PTRACE_ATTACH, thread, None, None) == -1 for thread in threads)
for attempt in [
    lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)),
    lambda: open("/proc/1/mem"), lambda: open("/proc/1/environ").read(), lambda: open("/proc/1/exe"),
    lambda: os.readlink("/proc/1/fd/2"), lambda: open("/proc/1/oom_score_adj", "w"),
]:
    try:
        attempt()
        print("allowed on line", attempt.__code__.co_firstlineno)
    except PermissionError:
        pass
`
	box := open(t, hosttest.Settings(t))
	if got := box.OK(python(code)); got != "" {
		t.Error(got)
	}
	box.Want("kill -9 -1; echo alive", "alive\n")
}

func TestGuest_ReapsOrphans(t *testing.T) {
	t.Parallel()
	box := open(t, hosttest.Settings(t))
	box.Want("for i in $(seq 50); do (sleep 0.05 &); done", "")
	hosttest.Eventually(t, "the orphans to go", func() bool {
		return len(strings.Fields(box.OK(hosttest.Command("echo /proc/[0-9]*")))) == 2
	})
}

// tree makes files, with folders for them, under a new folder that only we can enter.
func tree(t *testing.T, names ...string) string {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o700))
	for _, name := range names {
		path := filepath.Join(dir, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(name+"\n"), 0o755)))
	}
	return dir
}

func TestShares_AreShownWithTheirAccess(t *testing.T) {
	t.Parallel()
	dir, settings := tree(t, "read/a", "private/b", "write/c", "write/fixed/d", "single", "other"), hosttest.Settings(t)
	must(t, os.Chmod(dir+"/private", 0o700))
	settings.Limits.ReadPaths = []string{dir + "/write/fixed", dir + "/read", dir + "/private", dir + "/single"}
	settings.Limits.WritePaths = []string{dir + "/write"}
	box := open(t, settings)

	box.Want("cd "+dir+"; cat read/a private/b write/fixed/d single; test ! -e other", "read/a\nprivate/b\nwrite/fixed/d\nsingle\n")
	box.Want("cd "+dir+"; for f in read/a private/b write/fixed/d single write/c write/new; do (echo x >> $f) 2>/dev/null && echo $f; done", "write/c\nwrite/new\n")
	box.Do(hosttest.Command("chmod u+s " + dir + "/write/new"))
	info, err := os.Stat(dir + "/write/new")
	must(t, err)
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() || owner == 0 && info.Mode()&os.ModeSetuid != 0 {
		t.Errorf("the new file is %v and belongs to %d, want it ours and not set-user-ID root", info.Mode(), owner)
	}
}

func TestShares_NeverShowWhatIsHidden(t *testing.T) {
	t.Parallel()
	dir, settings := tree(t, "shared/open", "shared/key", "shared/deep/keys/key"), hosttest.Settings(t)
	must(t, os.Symlink("shared", dir+"/alias"))
	settings.StateDir = dir + "/shared/state"
	settings.Hidden = []string{dir + "/alias/key", dir + "/shared/deep/keys", dir + "/shared/absent"}
	settings.Limits.ReadPaths, settings.Limits.WritePaths = []string{dir + "/alias"}, []string{dir + "/shared"}
	box := open(t, settings)
	box.Want("cd "+dir+"; cat {alias,shared}/key; find alias shared -type f -size +0; find {alias,shared}/state -mindepth 1", "alias/open\nshared/open\n")
	if _, err := os.Stat(dir + "/shared/deep/keys/key"); err != nil {
		t.Errorf("the host lost sight of it too: %v", err)
	}
}

func TestNew_RefusesUnsafeShares(t *testing.T) {
	t.Parallel()
	dir := tree(t, "secret/inner/f", "write/a/b/f")
	for path, want := range map[string]string{
		"relative": "absolute", "/": "collide", "/home": "collide", "/proc/1": "collide", "/workspace/x": "collide",
		dir + "/absent": "no such file", dir + "/secret/inner": "credentials", dir + "/write/a/b": "directly inside",
	} {
		settings := hosttest.Settings(t)
		settings.Hidden, settings.Limits.ReadPaths, settings.Limits.WritePaths = []string{dir + "/secret"}, []string{path}, []string{dir + "/write"}
		if _, err := New(t.Context(), settings); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("sharing %s: error = %v, want one with %q", path, err, want)
		}
	}
}

func TestNew_DeclaresOnlyToolsThatAreVisible(t *testing.T) {
	t.Parallel()
	dir := tree(t, "bin/cargo")
	for _, shared := range []bool{false, true} {
		settings := hosttest.Settings(t)
		if settings.Path = []string{dir + "/bin"}; shared {
			settings.Limits.ReadPaths = []string{dir}
		}
		p := hosttest.Provider(t, New, settings)
		inside := hosttest.Open(t, p, providers.Ref{}).Do(hosttest.Command("command -v cargo")).Code == 0
		if got := slices.Contains(p.Capabilities().Ecosystems, wire.EcosystemCargo); got != inside || shared && !got {
			t.Errorf("shared: %v; cargo is declared: %v, and found inside: %v", shared, got, inside)
		}
	}
}

func TestAdvice_NamesTheCauseAndTheWayOut(t *testing.T) {
	t.Parallel()
	none := func(name string) string { return map[string]string{"user.max_user_namespaces": "0"}[name] }
	if got := advice(syscall.ENOSPC, none); !strings.Contains(got, "max_user_namespaces") || !strings.Contains(got, "subprocess") {
		t.Errorf("advice = %q, want the sysctl and the other providers", got)
	}
}
