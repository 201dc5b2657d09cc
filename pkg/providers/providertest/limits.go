package providertest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Each limit is set by the profile of its own name.
const (
	limitMemory = string(wire.LimitMemory)
	limitCPU    = string(wire.LimitCPU)
	limitPids   = string(wire.LimitPids)
	limitDisk   = string(wire.LimitDisk)
	limitNet    = string(wire.LimitNetwork)
	limitRead   = string(wire.LimitFSRead)
	limitWrite  = string(wire.LimitFSWrite)
)

var limitChecks = checks{
	"AMemoryKillIsExplained":         heldOrRefused(limitMemory, (*suite).memory),
	"BusyLoopsGetTheirShare":         heldOrRefused(limitCPU, (*suite).cpuShare),
	"BusyLoopsDoNotStarveACancel":    heldOrRefused(limitCPU, (*suite).busyLoops),
	"TheGuestOutlivesAFullPidTable":  heldOrRefused(limitPids, (*suite).pids),
	"AFullDiskStopsTheJob":           heldOrRefused(limitDisk, (*suite).disk),
	"TemporaryFilesCountAndAreFreed": heldOrRefused(limitDisk, (*suite).fullTemp),
	"AClosedFolderStillCounts":       heldOrRefused(limitDisk, (*suite).closedFolder),
	"TheNetworkIsDenied":             heldOrRefused(limitNet, (*suite).network),
	"AReadableShareIsReadOnly":       heldOrRefused(limitRead, (*suite).readableShare),
	"AWritableShareReachesTheHost":   heldOrRefused(limitWrite, (*suite).writableShare),
}

// heldOrRefused runs check if the provider claims the limit, and else requires it to refuse every job.
func heldOrRefused(limit string, check func(*suite, *testing.T, *Session)) func(*suite, *testing.T) {
	return func(s *suite, t *testing.T) {
		box := s.fleet.Session(t, limit)
		if slices.Contains(box.capabilities().Enforces, wire.Limit(limit)) {
			check(s, t, box)
			return
		}
		t.Logf("the provider does not claim %s", limit)
		r := box.Do(client.Command("true"), client.Options{})
		wantRefusal(t, r, wire.CodePolicyUnenforceable)
		if !strings.Contains(r.Error.Message, limit) {
			t.Errorf("got %q, want it to name %s", r.Error.Message, limit)
		}
	}
}

// watchBoot returns a check that the sandbox has not been restarted since.
func (s *Session) watchBoot() (wantSameBoot func()) {
	s.t.Helper()
	marker := "/dev/shm/boot"
	switch can := s.capabilities(); {
	case can.Isolation == wire.IsolationNone && can.Background: // /dev/shm is the host's, so go by the guest's pid
		marker = `"$HOME/boot-$PPID"`
	case !can.Background: // it has no guest
		marker = `"${TMPDIR:-/tmp}/boot"`
	}
	s.Want("echo same > "+marker, "")
	return func() {
		s.t.Helper()
		r := s.Do(client.Command("cat "+marker), client.Options{})
		if string(r.Stdout) != "same\n" || len(r.Notices) > 0 {
			s.t.Errorf("got %s\nwant the same sandbox, and no notice", describe(r))
		}
	}
}

func (*suite) memory(t *testing.T, box *Session) {
	box.Want("echo a > f", "")
	wantSameBoot := box.watchBoot()
	r := box.Do(python(`data = b"x" * (512 << 20)`), client.Options{})
	if message := wantNotice(t, r, wire.NoticeOutOfMemory); r.Status == wire.StatusCompleted && r.ExitCode == 0 || !strings.Contains(message, "128") {
		t.Errorf("got %s\nwant it killed, and the limit named", describe(r))
	}
	// To the host's kernel a gVisor sandbox is one program, so the kill may take all of it.
	if box.capabilities().Isolation != wire.IsolationGVisor {
		wantSameBoot()
	}
	box.Want("cat f", "a\n")
}

// coresUsed returns the cores that eight busy loops get together.
func (s *suite) coresUsed(t *testing.T, box *Session) float64 {
	const share = `
import os, time
began = time.monotonic()
for _ in range(8):
    if os.fork() == 0:
        while time.monotonic() < began + 1:
            pass
        os._exit(0)
used = sum(sum(os.wait4(-1, 0)[2][:2]) for _ in range(8))
print(used / (time.monotonic() - began), end="")
`
	if s.CPUTime != nil {
		box.Want("true", "")
		began, used := time.Now(), s.CPUTime(t, box)
		box.OK(python(share))
		return (s.CPUTime(t, box) - used).Seconds() / time.Since(began).Seconds()
	}
	cores, err := strconv.ParseFloat(box.OK(python(share)), 64)
	must(t, err)
	return cores
}

// cpuShare needs a sandbox with no limit to get well over the limit, since a busy machine would pass for one.
func (s *suite) cpuShare(t *testing.T, box *Session) {
	unlimited := s.session(t)
	for range 5 {
		control := s.coresUsed(t, unlimited)
		if cores := s.coresUsed(t, box); cores > 0.3 || cores <= 0 {
			t.Fatalf("busy loops got %.2f cores, want at most about 0.2", cores)
		}
		if control > 0.4 {
			return
		}
	}
	t.Skip("the machine is too busy to show the limit: a sandbox with none never got 0.4 cores")
}

// busyLoops tells a starved guest by the restart with which the worker's backstop would answer.
func (*suite) busyLoops(t *testing.T, box *Session) {
	wantSameBoot := box.watchBoot()
	loops := box.begin("for i in 1 2 3 4; do (while :; do :; done) & done; echo busy; wait", client.Options{})
	must(t, loops.Cancel(t.Context()))
	wantStatus(t, loops.wait(), wire.StatusCancelled)
	wantSameBoot()
	if running := box.leftBehind(); running != "" {
		t.Errorf("the job left %q", running)
	}
}

func (*suite) pids(t *testing.T, box *Session) {
	wantSameBoot := box.watchBoot()
	box.OK(client.WriteFile("fill.py", []byte(`
import os, time
children = 0
try:
    while children < 200:
        if os.fork() == 0:
            time.sleep(300)
            os._exit(0)
        children += 1
except BlockingIOError:
    pass
print(children, end="", flush=True)
time.sleep(300)
`), 0o644))
	full := box.begin("python3 fill.py", client.Options{})
	must(t, full.Cancel(t.Context()))
	wantStatus(t, full.wait(), wire.StatusCancelled)
	if children, err := strconv.Atoi(string(full.result.Stdout)); err != nil || children >= 64 {
		t.Errorf("the job made %q processes, want fewer than 64", full.result.Stdout)
	}
	wantSameBoot()
}

func (s *suite) network(t *testing.T, box *Session) {
	got := box.OK(python("import socket\nprint(*(name for _, name in socket.if_nameindex()))"))
	if s.CheckNetwork != nil {
		s.CheckNetwork(t, box)
	} else if got != "lo\n" {
		t.Errorf("the interfaces are %q, want only lo", got)
	}
}

func (s *suite) readableShare(t *testing.T, box *Session) {
	box.Want(fmt.Sprintf("cd '%s' && cat note && ! touch new && ! rm -f note && ! (echo x >> note)", s.readable), "from the host\n")
	box.Want(fmt.Sprintf("test ! -e '%s/note'", s.writable), "")
	box.wantKeptOut(s.readable)
	wantUntouched(t, s.readable)
}

func (s *suite) writableShare(t *testing.T, box *Session) {
	box.wantKeptOut(s.writable)
	wantUntouched(t, s.writable)
	box.Want(fmt.Sprintf("echo from the sandbox > '%s/reply'", s.writable), "")
	if got, err := os.ReadFile(filepath.Join(s.writable, "reply")); string(got) != "from the sandbox\n" {
		t.Errorf("the host reads %q, %v; want what the sandbox wrote", got, err)
	}
}
