//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// smallDiskVariable names the small file system, for the copy of a test that runs beside it.
const smallDiskVariable = "SANDYARD_TEST_SMALL_DISK"

// onSmallDisk runs the test again in a mount namespace of its own. There it
// returns an empty tmpfs of 512 MiB and 40,000 inodes; here it returns "".
func onSmallDisk(t *testing.T) string {
	if dir := os.Getenv(smallDiskVariable); dir != "" {
		return dir
	}
	self, err := os.Executable()
	check(t, err)
	const mountAndRun = `mount -t tmpfs -o size=512m,nr_inodes=40000,mode=700 tmpfs "$0" && exec "$@"`
	dir := t.TempDir()
	argv := []string{"-c", mountAndRun, dir, self, "-test.run=^" + t.Name() + "$", "-test.timeout=5m", "-test.v=" + strconv.FormatBool(testing.Verbose())}
	cmd := exec.CommandContext(t.Context(), "sh", argv...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 { // it mounts as the root of a user namespace, and then is itself again
		asItself := []string{"unshare", fmt.Sprint("--map-user=", uid), fmt.Sprint("--map-group=", gid)}
		cmd = exec.CommandContext(t.Context(), "unshare", append(append([]string{"--map-root-user", "--mount", "sh"}, append(argv[:3:3], asItself...)...), argv[3:]...)...)
	}
	cmd.Env = append(os.Environ(), binVariable+"="+binDir, smallDiskVariable+"="+dir)
	output, err := cmd.CombinedOutput()
	t.Logf("on a small disk:\n%s", output)
	check(t, err)
	return ""
}

func freeOn(t *testing.T, dir string) (bytes, inodes uint64) {
	var fs unix.Statfs_t
	check(t, unix.Statfs(dir, &fs))
	return fs.Bavail * uint64(fs.Bsize), fs.Ffree
}

func wantStoppedForDisk(t *testing.T, o providertest.Outcome) {
	t.Helper()
	if r := parse[printedResult](t, o.Stdout); r.Status != wire.StatusFailed || r.Error.Code != wire.CodeQuotaExceeded || o.Status != 125 {
		t.Fatalf("got %v, want it failed with %s", o, wire.CodeQuotaExceeded)
	}
}

func TestHost_WhoeverUsesUpTheDiskIsStopped(t *testing.T) {
	t.Parallel()
	disk := onSmallDisk(t)
	if disk == "" {
		return
	}
	f := newFleet(t, "profiles: {default: {policy: {timeout: 5m}}, bare: {type: subprocess}}")
	f.Home = filepath.Join(disk, "state")

	// The neighbour has more than anyone else will, and keeps appending to it.
	neighbour := newShell(t, f)
	neighbour.run("head -c 200M /dev/zero > data").WantStatus(0)
	stdin, feed := newPipe(t)
	writer := neighbour.start(stdin, nil, "run", "--stdin", "--",
		"(while echo tick >> data; do sleep 0.02; done; touch failed) 2> /dev/null & echo up; cat; kill $!; test ! -e failed")
	writer.Await("up")

	stopped := func(command string) func(*testing.T, shell) {
		return func(t *testing.T, s shell) { wantStoppedForDisk(t, s.with("--json").run(command)) }
	}
	stops := func() int { return len(f.Log(t, "disk_used_up")) }
	unattended := func(command string, flags ...string) func(*testing.T, shell) {
		return func(t *testing.T, s shell) {
			before := stops()
			s.with(flags...).run(command).WantStatus(0)
			providertest.Eventually(t, "the stop", func() bool { return stops() > before })
		}
	}
	// A tmpfs fills faster than any disk, and than a busy machine can be sure to react.
	const flood = "while head -c 4M /dev/zero; do sleep 0.005; done"
	for _, c := range []struct {
		name, profile string
		fill          func(*testing.T, shell)
		// freed says that nothing is left once the sandbox has stopped.
		freed bool
	}{
		{name: "InTheForeground", fill: stopped(flood + " > log")},
		{name: "WithoutIsolation", profile: "bare", fill: stopped(flood + " > log")},
		{name: "InTheBackground", fill: unattended(flood+" > log", "--background")},
		{name: "LeftBehind", fill: unattended("(sleep 0.3; " + flood + ") > log 2>&1 &")},
		{name: "InOneCall", freed: true, fill: func(t *testing.T, s shell) {
			stopped(`fallocate -l $(($(stat -f -c '%a * %S' .) - 4000000)) log`)(t, s)
			s.submit("rm", "log").WantStatus(0) // a tmpfs gives the space back only if the call was cut short
		}},
		{name: "InADeletedFile", fill: stopped("exec > log; rm log; " + flood), freed: true},
		{name: "InAClosedFolder", fill: stopped("mkdir log; exec > log/f; chmod 0 log; " + flood)},
		{name: "InEmptyFiles", fill: stopped(`mkdir log; cd log; seq 50000 | xargs -n 200 sh -c 'touch "$@"; sleep 0.02' -`)},
		{name: "ByAnUpload", freed: true, fill: func(t *testing.T, s shell) {
			sparse := writeFile(t, t.TempDir(), "sparse", "")
			check(t, os.Truncate(sparse, 400<<20))
			wantStoppedForDisk(t, s.submit("put", "--json", sparse, "log"))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, other := newShell(t, f), newShell(t, f).with("--session", "other")
			if c.profile != "" {
				s = s.with("--profile", c.profile)
			}
			defer func() { f.Submit(t, "destroy", "--profile", cmp.Or(c.profile, "default"), t.Name()).WantStatus(0) }()
			c.fill(t, s)
			other.run("head -c 2M /dev/zero > f && rm f").WantStatus(0)
			if bytes, inodes := freeOn(t, disk); bytes < 16<<20 || inodes < 1000 {
				t.Errorf("only %d bytes and %d inodes are free", bytes, inodes)
			}
			if !c.freed {
				wantContains(t, s.wantRefusal(wire.CodeQuotaExceeded, "run", "--", "true"), "free space", "rm")
				s.submit("rm", "log").WantStatus(0)
			}
			s.run("head -c 50M /dev/zero > f; echo on").Want(0, "on\n")
		})
	}

	t.Run("NobodyIsStoppedForWhatTheHostWrites", func(t *testing.T) {
		before := stops()
		free, _ := freeOn(t, disk)
		check(t, exec.Command("fallocate", "-l", fmt.Sprint(free-30<<20), filepath.Join(disk, "foreign")).Run())
		newShell(t, f).run("head -c 1M /dev/zero > f; sleep 0.3").WantStatus(0)
		wantEqual(t, "stops", stops(), before)
		wantStoppedForDisk(t, newShell(t, f).with("--json").run(flood+" > log"))
	})
	feed.Close()
	writer.Wait().Want(0, "up\n")
}

func TestHost_TheDiskLimitHoldsHoweverShortTheJob(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {policy: {disk_mb: 10, timeout: 30s}}}")
	for name, command := range map[string]string{
		"AQuickWrite":  "head -c 11M /dev/urandom > big",
		"OneCall":      "fallocate -l 11M big",
		"ADeletedFile": "exec > big; rm big; head -c 11M /dev/urandom; sleep 25",
	} {
		subtest(t, f, name, func(t *testing.T, s shell) {
			s.run("head -c 9M /dev/urandom > big").WantStatus(0)
			wantStoppedForDisk(t, s.with("--json").run(command))
			if name != "ADeletedFile" {
				s.wantRefusal(wire.CodeQuotaExceeded, "run", "--", "true")
				s.submit("rm", "big").WantStatus(0)
			}
			s.run("echo on").Want(0, "on\n")
		})
	}
	subtest(t, f, "AnUpload", func(t *testing.T, s shell) {
		wantStoppedForDisk(t, s.submit("put", "--json", writeFile(t, t.TempDir(), "big", strings.Repeat("x", 11<<20)), "big"))
	})
}
