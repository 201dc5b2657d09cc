package providertest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// rootChecks are for a Backend with a writable root.
var rootChecks = checks{
	"ItChangesItsRootAndItsUser":     (*suite).rootIsRoot,
	"ItIsNobodyOnTheHost":            (*suite).rootIsNobody,
	"ItCannotReachTheGuest":          (*suite).rootAndGuest,
	"ItCannotUseAnotherTenantsImage": (*suite).tenantsImage,
	"ItCannotMount":                  (*suite).rootAndMounts,
	"ItCannotLiftALimit":             heldOrRefused(limitMemory, (*suite).rootAndLimits),
	"ItsUsersShareThePidLimit":       heldOrRefused(limitPids, (*suite).rootAndPids),
	"ItsRootCountsAgainstTheDisk":    heldOrRefused(limitDisk, (*suite).rootAndDisk),
	"ItCannotGetPastTheBroker":       inWorld((*world).rootAndBroker),
	"ItCannotEscapeATimeout":         (*suite).rootAndTimeout,
	"ItCannotChangeAnothersLayers":   (*suite).rootAndLayers,
}

// refusalsSource defines refused, which prints the line of each attempt that works, and call, which raises the errors of the C library.
const refusalsSource = `
import ctypes, fcntl, os, resource, signal, socket, stat, struct
assert os.geteuid() == 0, "the job is not root"
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *args):
    if getattr(libc, name)(*args) == -1:
        raise OSError(ctypes.get_errno(), name)
def refused(*attempts):
    for attempt in attempts:
        try:
            attempt()
            print("allowed on line", attempt.__code__.co_firstlineno)
        except (OSError, ValueError):
            pass
`

func wantAllRefused(t *testing.T, box *Session, source string) {
	t.Helper()
	lines := strings.Split(refusalsSource+source, "\n")
	for allowed := range strings.Lines(box.OK(python(refusalsSource + source))) {
		if n, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(allowed, "allowed on line"))); err == nil {
			allowed = lines[n-1]
		}
		t.Errorf("root was allowed: %s", allowed)
	}
}

func (s *suite) rootIsRoot(t *testing.T) {
	box := s.session(t)
	box.Want(`cp "$(command -v id)" /usr/bin/elevated; chmod u+s /usr/bin/elevated; mkdir /served; chown 4321 /served`, "")
	s.RemoveCompute(t, box)
	r := box.Do(client.Command("id -u; elevated -u; touch /served/f && ! touch /etc/f"), client.Options{As: "4321"})
	if string(r.Stdout) != "4321\n0\n" || r.ExitCode != 0 {
		t.Errorf("got %s\nwant another user, whom a set-user-ID program makes root", describe(r))
	}
	if len(r.Notices) != 1 || !strings.Contains(r.Notices[0].Message, "root file system are kept") {
		t.Errorf("the notices are %v, want one that the root is kept", r.Notices)
	}
	box.OK(python("import os, socket\nsocket.create_server(('', 80))\nos.chroot('/served')\nos.stat('/f')"))
}

func (s *suite) rootIsNobody(t *testing.T) {
	if uid, gid := s.rootOnHost(t); uid == 0 || gid == 0 || uid == os.Geteuid() {
		t.Errorf("on the host root's file belongs to %d:%d, want neither root nor the worker's user", uid, gid)
	}
}

// rootOnHost has root make a file, and returns its owner as the host sees it.
func (s *suite) rootOnHost(t *testing.T) (uid, gid int) {
	const create = "touch '%s' && chmod 6755 '%[1]s' && id -u"
	if s.HostOwner != nil {
		box := s.session(t)
		box.Want(fmt.Sprintf(create, "/workspace/made-by-root"), "0\n")
		return s.HostOwner(t, box, "made-by-root")
	}
	shared := t.TempDir()
	must(t, os.Chmod(shared, 0o777))
	fleet := s.newFleet(t, map[string]string{"default": fmt.Sprintf("policy: {fs_allow_write: [%q]}", shared)})
	box, made := fleet.Session(t, "default"), filepath.Join(shared, "made-by-root")
	box.Want(fmt.Sprintf(create, made), "0\n")
	info, err := os.Stat(made)
	must(t, err)
	stat, _ := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}

func (s *suite) rootAndGuest(t *testing.T) {
	box := s.session(t)
	wantSameBoot := box.watchBoot()
	wantAllRefused(t, box, `
PTRACE_ATTACH, PTRACE_SEIZE, SYS_PIDFD_GETFD = 16, 0x4206, 438
for thread in map(int, os.listdir("/proc/1/task")):
    refused(
        lambda: call("ptrace", PTRACE_ATTACH, thread, None, None),
        lambda: call("ptrace", PTRACE_SEIZE, thread, None, None),
        lambda: open(f"/proc/{thread}/mem", "rb"),
        lambda: open(f"/proc/{thread}/environ", "rb"),
        lambda: open(f"/proc/{thread}/exe", "rb"),
        lambda: os.setpriority(os.PRIO_PROCESS, thread, 19),
        lambda: resource.prlimit(thread, resource.RLIMIT_NOFILE, (0, 0)))
    for number in signal.valid_signals():
        os.kill(thread, number)
guest = os.pidfd_open(1)
for fd in range(32):
    refused(
        lambda: os.stat(f"/proc/1/fd/{fd}"),
        lambda: call("syscall", SYS_PIDFD_GETFD, guest, fd, 0))
refused(
    lambda: open("/proc/1/oom_score_adj", "w"),
    lambda: os.rename("/.sandyard", "/moved"),
    lambda: os.remove("/.sandyard/guest"),
    lambda: os.chmod("/.sandyard/guest", 0o777),
    lambda: os.remove("/dev/ptmx"))
`)
	box.Want(`find / -path /proc -prune -o -type s -print; grep @ /proc/net/unix || true`, "")
	wantSameBoot()
}

func (s *suite) rootAndMounts(t *testing.T) {
	profile, file := limitRead, filepath.Join(s.readable, "note")
	if !slices.Contains(s.can.Enforces, wire.LimitFSRead) { // then the guest is the one thing that is shared
		profile, file = "default", confine.GuestPath
	}
	wantAllRefused(t, s.fleet.Session(t, profile), fmt.Sprintf(`
file, REMOUNT_BIND, DETACH, NEW_MOUNTS, NEW_USERS = %q.encode(), 32 | 4096, 2, 0x20000, 0x10000000
os.stat(file)
share = os.path.dirname(file)
refused(
    lambda: call("mount", b"none", b"/tmp", b"tmpfs", 0, None),
    lambda: call("mount", None, share, None, REMOUNT_BIND, None),
    lambda: call("umount2", share, DETACH),
    lambda: call("unshare", NEW_MOUNTS),
    lambda: call("unshare", NEW_USERS),
    lambda: os.mknod("/zero", stat.S_IFCHR | 0o600, os.makedev(1, 5)),
    lambda: open(file, "a"),
    lambda: os.chmod(file, 0o666))
`, file))
	wantUntouched(t, s.readable)
}

func (s *suite) rootAndLimits(t *testing.T, box *Session) {
	wantAllRefused(t, box, `
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
refused(
    lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (101, 101)),
    lambda: os.nice(-1),
    lambda: open("/proc/sys/user/max_user_namespaces", "w"),
    lambda: open("/proc/sys/kernel/shmmax", "w"),
    lambda: open("/proc/sys/kernel/ns_last_pid", "w"))
for folder, _, names in os.walk("/sys"):
    refused(*(lambda name=name: os.open(f"{folder}/{name}", os.O_WRONLY) for name in names))
`)
	r := box.Do(python("import os\nos.setuid(4321)\ndata = b'x' * (512 << 20)"), client.Options{})
	wantNotice(t, r, wire.NoticeOutOfMemory)
	s.memory(t, box)
}

func (*suite) rootAndPids(t *testing.T, box *Session) {
	got := box.OK(python(`
import os, time
children = []
try:
    while len(children) < 200:
        children.append(os.fork())
        if children[-1] == 0:
            os.setuid(2000 + len(children))
            time.sleep(300)
except BlockingIOError:
    pass
for child in children:
    os.kill(child, 9)
print(len(children), end="")
`))
	if children, err := strconv.Atoi(got); err != nil || children >= 64 {
		t.Errorf("the job made %q processes, want fewer than 64", got)
	}
}

func (*suite) rootAndDisk(t *testing.T, box *Session) {
	box.overfill("mkdir -m 700 /closed; chown 4321 /closed; " + overflow + " > /closed/big")
	wantRefusal(t, box.Do(client.Command("true"), client.Options{}), wire.CodeQuotaExceeded)
	box.OK(client.Remove("/closed/big"))
	box.Want("ls /closed", "")
}

func (w *world) rootAndBroker(t *testing.T, box *Session) {
	_, port, _ := strings.Cut(w.forbidden.Host, ":")
	wantAllRefused(t, box, fmt.Sprintf(`
import urllib.request
SIOCSIFFLAGS, UP_AND_PROMISCUOUS, NEW_NETWORK = 0x8914, 0x101, 0x40000000
assert [name for _, name in socket.if_nameindex()] == ["lo"]
urllib.request.urlopen(%q)
refused(
    lambda: urllib.request.urlopen(%q),
    lambda: socket.create_connection(("127.0.0.1", %s)),
    lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP),
    lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW),
    lambda: fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", UP_AND_PROMISCUOUS)),
    lambda: call("unshare", NEW_NETWORK),
    lambda: open(%q))
`, w.tunnelled.URL, w.forbidden.URL, port, w.secretFile))
	if seen := w.forbidden.Requests().Connections; seen > 0 {
		t.Errorf("the origin that is not allowed saw %d connections", seen)
	}
}

func (s *suite) rootAndTimeout(t *testing.T) {
	box := s.session(t)
	wantSameBoot := box.watchBoot()
	const hide = refusalsSource + `
import time
RLIMIT_LOCKS = 10
for uid in 0, 4321:
    if os.fork() == 0:
        os.setsid()
        refused(lambda: resource.setrlimit(RLIMIT_LOCKS, (-1, -1)))
        os.setuid(uid)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            os.write(1, b"hidden\n")
            os.execvpe("sleep", ["sleep", "600"], {})
        os._exit(0)
time.sleep(600)
`
	r := &client.Result{}
	for timeout := time.Second; len(r.Stdout) < len("hidden\nhidden\n"); timeout *= 2 { // until both have had time to start
		r = box.Do(python(hide), client.Options{Timeout: timeout})
		wantStatus(t, r, wire.StatusTimedOut)
	}
	if running := box.leftBehind(); running != "" || string(r.Stdout) != "hidden\nhidden\n" {
		t.Errorf("got %s\nand the job left %q", describe(r), running)
	}
	wantSameBoot()
}

func (s *suite) rootAndLayers(t *testing.T) {
	const look = "cat /etc/passwd /etc/group; stat -c '%a %u %s' /usr/bin/cat /usr/bin/env /etc; ls /usr/bin"
	box, neighbour := s.session(t), s.session(t)
	before := neighbour.OK(client.Command(look))
	box.Want("echo x >> /etc/passwd; ln /etc/group /linked; echo x >> /linked; chmod 4777 /usr/bin/cat; chown 4321 /etc; rm /usr/bin/env; touch /usr/bin/new", "")
	neighbour.Want(look, before)
	s.session(t).Want(look, before)
}
