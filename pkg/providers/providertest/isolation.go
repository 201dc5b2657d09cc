package providertest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var isolationChecks = checks{
	"TheHostIsOutOfSight":         isolatedOrWarned((*suite).hostIsHidden),
	"OtherSandboxesAreOutOfSight": isolatedOrWarned((*suite).neighbourIsHidden),
	"TheRootIsReadOnly":           isolatedOrWarned((*suite).readOnlyRoot),
	"AJobHasNoPrivileges":         isolatedOrWarned((*suite).noPrivileges),
	"TheGuestIsNotKilledOrTraced": isolatedOrWarned((*suite).guestIsProtected),
}

// isolatedOrWarned runs check if the provider claims isolation, and else requires the worker to have said that it has none.
func isolatedOrWarned(check func(*suite, *testing.T, *Session)) func(*suite, *testing.T) {
	return func(s *suite, t *testing.T) {
		box := s.session(t)
		if s.can.Isolation == wire.IsolationExternal {
			t.Skip("the isolation is someone else's, and the provider promises nothing about it")
		}
		if tier := box.capabilities().Isolation; tier != "" && tier != wire.IsolationNone {
			check(s, t, box)
			return
		}
		t.Log("the provider claims no isolation")
		if !slices.ContainsFunc(s.fleet.Log(t, "config_warning"), func(record map[string]any) bool {
			return record["profile"] == box.Profile && strings.Contains(fmt.Sprint(record["message"]), "no isolation")
		}) {
			t.Error("the worker did not warn of that")
		}
	}
}

func (s *suite) hostIsHidden(t *testing.T, box *Session) {
	paths := []string{s.fleet.Home, s.fleet.Config, s.fleet.local().AgentCredentials(), s.fleet.local().WorkerCredentials(), s.readable}
	// An image may have a folder of the home's name, so look for what the host's holds.
	if home, err := os.UserHomeDir(); err == nil && home != "/" {
		entries, _ := os.ReadDir(home) // a user may have none
		for _, entry := range entries {
			paths = append(paths, home+"/"+entry.Name())
		}
	}
	const existing = `for path; do if [ -e "$path" ]; then echo "$path"; fi; done`
	if seen := box.OK(client.Argv(append([]string{"sh", "-c", existing, "sh"}, paths...)...)); seen != "" {
		t.Errorf("the sandbox sees the host's\n%s", seen)
	}
	box.Want("cat /proc/[0-9]*/environ 2>/dev/null | grep -ac "+canary+"= || true", "0\n")
}

func (s *suite) neighbourIsHidden(t *testing.T, box *Session) {
	neighbour := s.session(t)
	neighbour.Want("touch neighbours ~/neighbours /tmp/neighbours /dev/shm/neighbours; sleep 317 &", "")
	box.Want(`find / \( -path /proc -o -path /sys -o -path /usr \) -prune -o -name neighbours -print 2>/dev/null || true`, "")
	if processes := box.OK(client.Command(`cat /proc/[0-9]*/cmdline | tr '\0' ' '`)); strings.Contains(processes, "sleep 317") {
		t.Errorf("the sandbox sees its neighbour's process: %q", processes)
	}
}

func (*suite) readOnlyRoot(_ *testing.T, box *Session) {
	box.OK(python(`
import os
options = {fields[1]: fields[3].split(",") for fields in map(str.split, open("/proc/mounts"))}
for path in "/", "/usr", "/etc":
    # gVisor's statvfs gives no flags.
    assert os.statvfs(path).f_flag & os.ST_RDONLY or "ro" in options.get(path, options["/"]), path + " is writable"
`))
	box.Want("touch /workspace/f ~/f /tmp/f /dev/shm/f && pwd", "/workspace\n")
}

func (*suite) noPrivileges(_ *testing.T, box *Session) {
	box.OK(python(`
import ctypes, os
assert os.geteuid() != 0, "the job is root"
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
assert int(status["CapPrm"], 16) == 0, "the job has capabilities"
PR_GET_NO_NEW_PRIVS = 39
assert ctypes.CDLL(None).prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1, "the job can gain privileges"
`))
}

func (*suite) guestIsProtected(_ *testing.T, box *Session) {
	wantSameBoot := box.watchBoot()
	box.OK(python(`
import contextlib, ctypes, os, signal
assert os.getppid() == 1, "the guest is not pid 1"
for number in signal.valid_signals():
    with contextlib.suppress(PermissionError):
        os.kill(1, number)
PTRACE_ATTACH = 16
assert ctypes.CDLL(None).ptrace(PTRACE_ATTACH, 1, None, None) == -1, "the guest can be traced"
with contextlib.suppress(OSError):
    open("/proc/1/mem", "rb")
    raise SystemExit("the guest's memory can be opened")
`))
	wantSameBoot()
}
