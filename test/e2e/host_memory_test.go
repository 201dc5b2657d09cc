package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func killedForMemory(r printedResult) bool {
	return slices.ContainsFunc(r.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeOutOfMemory })
}

// As root a cgroup holds the limit, and as an ordinary user the guest polls.
func TestHost_TheMemoryLimitHolds(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {policy: {memory_mb: 128, timeout: 30s}}, plain: {}}")
	f.Worker(t, "check").WantStatus(0).WantInStdout("memory_mb", "128", "4096")
	const prelude = "import ctypes, mmap, os, subprocess, threading, time\nMB = 1 << 20\n"
	python := func(s shell, code string, flags ...string) printedResult {
		return parse[printedResult](s.t, s.with(flags...).feed(prelude+code, "code", "--json", "-l", "python", "--file", "-").Stdout)
	}

	for name, code := range map[string]string{
		"OneProcess":     "data = b'x' * (512 * MB)",
		"ManyProcesses":  "for _ in range(8):\n  if os.fork() == 0:\n    data = b'x' * (40 * MB); time.sleep(25); os._exit(0)\nos.wait(); os._exit(1)",
		"SharedMapping":  "m = mmap.mmap(-1, 200 * MB)\nfor _ in range(200): m.write(b'x' * MB)\ntime.sleep(25)",
		"MemoryFile":     "fd = os.memfd_create('m')\nfor _ in range(200): os.write(fd, b'x' * MB)\ntime.sleep(25)",
		"FilesInShm":     "os.system('head -c 15M /dev/zero > /dev/shm/f')\ndata = b'x' * (112 * MB)\ntime.sleep(25)",
		"AfterItsThread": "def hog():\n  time.sleep(0.2); data = b'x' * (200 * MB); time.sleep(25)\nthreading.Thread(target=hog).start()\nctypes.CDLL(None).pthread_exit(0)",
		"SystemVSegments": "c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p\nfor _ in range(20):\n" +
			"  at = c.shmat(c.shmget(0, 10 * MB, 0o600), None, 0); ctypes.memset(at, 1, 10 * MB); c.shmdt(ctypes.c_void_p(at))\ntime.sleep(25)",
	} {
		subtest(t, f, name, func(t *testing.T, s shell) {
			if r := python(s, code); r.ExitCode == 0 || !killedForMemory(r) {
				t.Errorf("got %+v, want a kill for memory", r)
			}
		})
	}
	for name, code := range map[string]string{
		"PagesThatForksShareCountOnce": "data = b'x' * (70 * MB)\nfor _ in range(6):\n  if os.fork() == 0:\n    time.sleep(1); os._exit(0)\nfor _ in range(6): assert os.wait()[1] == 0",
		"AMappedMemoryFileCountsOnce":  "fd = os.memfd_create('m'); os.ftruncate(fd, 60 * MB); m = mmap.mmap(fd, 0)\nfor _ in range(60): m.write(b'x' * MB)\ndata = b'x' * (20 * MB)\ntime.sleep(1)",
		"FilesInTmpDoNotCount":         "os.system('head -c 60M /dev/zero > /tmp/f')\ndata = b'x' * (90 * MB)\ntime.sleep(1)",
		"StartingProgramsCostsNothing": "data = b'x' * (90 * MB)\nfor _ in range(300): subprocess.run(['true'], check=True)",
	} {
		subtest(t, f, name, func(t *testing.T, s shell) {
			if r := python(s, code); r.Status != wire.StatusCompleted || r.ExitCode != 0 || killedForMemory(r) {
				t.Errorf("got %+v, want success", r)
			}
		})
	}
	subtest(t, f, "AProcessLeftBehind", func(t *testing.T, s shell) {
		s.run(`sleep 300 & echo $! > bystander
			(sleep 0.5; python3 -c 'import time; data = b"x" * (200 << 20); time.sleep(300)'; echo $? > status) > /dev/null 2>&1 &`).WantStatus(0)
		told := false
		providertest.Eventually(t, "the kill", func() bool {
			r := parse[printedResult](t, s.with("--json").run("cat status").Stdout)
			told = told || killedForMemory(r)
			return strings.TrimSpace(r.Stdout) == "137"
		})
		wantEqual(t, "a notice", told, true)
		s.run("kill -0 $(cat bystander)").WantStatus(0)
	})
}
