package local

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testmounts"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
)

// withOwnGuest gives a test its own copy of the program, and so its own spares.
func withOwnGuest(t *testing.T, settings providers.Settings) providers.Settings {
	own := filepath.Join(t.TempDir(), "guest")
	must(t, exec.Command("install", settings.Guest, own).Run())
	settings.Guest = own
	return settings
}

func newRef(image string) providers.Ref {
	ref := providers.Ref{Image: image}
	_, _ = rand.Read(ref.Scope[:])
	return ref
}

// sparesOf lists the processes of the guest's program that wait to be sent their files.
func sparesOf(settings providers.Settings) (found []process.Identity) {
	program, _ := os.Stat(settings.Guest)
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if running, err := os.Stat(dir + "/exe"); err != nil || !os.SameFile(running, program) {
			continue
		}
		call, _ := os.ReadFile(dir + "/syscall")
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if id, err := process.Identify(pid); err == nil && strings.HasPrefix(string(call), fmt.Sprint(syscall.SYS_RECVMSG, " ")) {
			found = append(found, id)
		}
	}
	return found
}

func awaitSpare(t *testing.T, settings providers.Settings) process.Identity {
	t.Helper()
	var found []process.Identity
	hosttest.Eventually(t, "a spare", func() bool {
		found = sparesOf(settings)
		return len(found) > 0
	})
	return found[0]
}

// openInSpare opens sandboxes until one has a guest that was a spare. The worker may hear of a spare later than the test does.
func openInSpare(t *testing.T, p providers.Provider, settings providers.Settings, image string) (box hosttest.Box) {
	t.Helper()
	hosttest.Eventually(t, "a sandbox to start in a spare", func() bool {
		before := sparesOf(settings)
		box = hosttest.Open(t, p, newRef(image))
		if len(before) == 0 {
			awaitSpare(t, settings)
		}
		return len(before) > 0 && before[0] == hosttest.Guest(t, settings, box.Info().Handle)
	})
	return box
}

func TestSpare_BecomesAGuestLikeAnyOther(t *testing.T) {
	t.Parallel()
	const describe = `id; hostname; umask; ulimit -n; env | grep -v ^SANDYARD_JOB | sort; ls /proc/self/fd; cat /proc/1/cmdline /proc/self/uid_map /proc/net/unix
		cut -d' ' -f5,6 /proc/self/mountinfo | sort; grep -hE '^(Cap|SigIgn|NoNew|Seccomp|Groups)' /proc/1/status /proc/self/status
		grep SigBlk /proc/self/status; grep -c sandyard- /proc/self/cgroup; true`
	descriptors := func(settings providers.Settings, box hosttest.Box) (names []string) {
		dir := fmt.Sprintf("/proc/%d/fd/", hosttest.Guest(t, settings, box.Info().Handle).Pid)
		entries, _ := os.ReadDir(dir) // perhaps only root can
		for _, entry := range entries {
			if target, _ := os.Readlink(dir + entry.Name()); filepath.IsAbs(target) && !strings.HasPrefix(target, "/proc") {
				names = append(names, entry.Name()+" "+filepath.Base(target))
			}
		}
		return names
	}
	settings := withOwnGuest(t, limited(t))
	p := hosttest.Provider(t, New, settings)
	first := hosttest.Open(t, p, newRef(""))
	second := openInSpare(t, p, settings, "")
	if got, want := fmt.Sprint(descriptors(settings, second)), fmt.Sprint(descriptors(settings, first)); got != want {
		t.Errorf("it holds %s, want %s", got, want)
	}
	second.Want(describe, first.OK(hosttest.Command(describe)))
}

func TestSpare_RunsAnyImage(t *testing.T) {
	inBothRoots(t, func(t *testing.T, settings providers.Settings) {
		settings = withOwnGuest(t, settings)
		p := hosttest.Provider(t, New, settings)
		_, one := push(t, file{Name: "version", Body: "one\n"})
		_, two := push(t, file{Name: "version", Body: "two\n"})
		const describe = "cat /proc/self/uid_map; grep -E '^(Cap|Uid|Groups)' /proc/self/status"
		first := hosttest.Open(t, p, newRef(one.Pinned))
		second := openInSpare(t, p, settings, two.Pinned)
		second.Want("cat /version; "+describe, "two\n"+first.OK(hosttest.Command(describe)))
	})
}

func TestSpare_IsNotUsedOnceItIsUnfit(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(t *testing.T, spare process.Identity, program string){
		"killed": func(t *testing.T, spare process.Identity, _ string) {
			must(t, syscall.Kill(spare.Pid, syscall.SIGKILL))
		},
		"stopped": func(t *testing.T, spare process.Identity, _ string) {
			must(t, syscall.Kill(spare.Pid, syscall.SIGSTOP))
		},
		"replaced": func(t *testing.T, _ process.Identity, program string) {
			must(t, exec.Command("cp", "-p", program, program+".new").Run())
			must(t, os.Rename(program+".new", program))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			settings := withOwnGuest(t, hosttest.Settings(t))
			p := hosttest.Provider(t, New, settings)
			hosttest.Open(t, p, newRef(""))
			spare := awaitSpare(t, settings)
			spoil(t, spare, settings.Guest)
			box := hosttest.Open(t, p, newRef(""))
			box.Want("echo up", "up\n")
			if hosttest.Guest(t, settings, box.Info().Handle) == spare {
				t.Error("it was used")
			}
			hosttest.Eventually(t, "it to be reaped", func() bool { return syscall.Kill(spare.Pid, 0) != nil })
		})
	}
}

func TestSandboxSeesWhatWasMountedAfterTheSpareStarted(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("it takes root to mount in /usr")
	}
	if !testmounts.Own(t) {
		return
	}
	settings := withOwnGuest(t, hosttest.Settings(t))
	p := hosttest.Provider(t, New, settings)
	hosttest.Open(t, p, newRef(""))
	awaitSpare(t, settings)
	must(t, syscall.Mount("tmpfs", "/usr/share", "tmpfs", 0, "mode=755"))
	must(t, os.WriteFile("/usr/share/late", nil, 0o644))
	hosttest.Open(t, p, newRef("")).Want("ls /usr/share", "late\n")
}

func TestSandboxSeesAFileThatWasReplacedAfterTheSpareStarted(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("it takes root to mount in /usr")
	}
	if !testmounts.Own(t) {
		return
	}
	const config = "/usr/local/etc/protocols"
	must(t, syscall.Mount("tmpfs", "/usr/local", "tmpfs", 0, "mode=755"))
	must(t, os.Mkdir(filepath.Dir(config), 0o755))
	must(t, os.WriteFile(config, []byte("old\n"), 0o644))
	settings := withOwnGuest(t, hosttest.Settings(t))
	p := hosttest.Provider(t, New, settings)
	openInSpare(t, p, settings, "").Want("cat "+config, "old\n")
	awaitSpare(t, settings)
	must(t, os.WriteFile(config+".new", []byte("new\n"), 0o644))
	must(t, os.Rename(config+".new", config))
	hosttest.Open(t, p, newRef("")).Want("cat "+config, "new\n")
}

func TestSpare_ServesOnlyProfilesWithItsBase(t *testing.T) {
	t.Parallel()
	settings := withOwnGuest(t, hosttest.Settings(t))
	for _, memory := range []int64{128, 256} {
		settings.StateDir, settings.Limits.MemoryMB = t.TempDir(), memory
		box := hosttest.Open(t, hosttest.Provider(t, New, settings), newRef(""))
		box.Want("df -m --output=size /dev/shm | tail -1 | xargs; ls -A /.sandyard | grep -c host; true", fmt.Sprintf("%d\n0\n", memory/8))
		awaitSpare(t, settings)
	}
}

func TestSparesDoNotPileUp(t *testing.T) {
	t.Parallel()
	settings := withOwnGuest(t, hosttest.Settings(t))
	var burst conc.WaitGroup
	for range 4 {
		settings.StateDir = t.TempDir()
		p := hosttest.Provider(t, New, settings)
		for range 5 {
			burst.Go(func() { hosttest.Open(t, p, newRef("")).Want("echo up", "up\n") })
		}
	}
	burst.Wait()
	if found := sparesOf(settings); len(found) > 1 {
		t.Errorf("there are %d spares", len(found))
	}
	hosttest.Open(t, hosttest.Provider(t, New, settings), newRef(""))
	spare := awaitSpare(t, settings)
	hosttest.Eventually(t, "the unused spare to end", func() bool { return syscall.Kill(spare.Pid, 0) != nil })
}

func TestSpare_EndsWithItsWorkerUnlessItHasASandbox(t *testing.T) {
	t.Parallel()
	const stateVariable = "SANDYARD_TEST_WORKER_STATE"
	settings := hosttest.Settings(t)
	if state := os.Getenv(stateVariable); state != "" {
		settings.StateDir = state
		fmt.Println(openInSpare(t, hosttest.Provider(t, New, settings), settings, "").Info().Handle)
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed
		return
	}
	settings = withOwnGuest(t, settings)
	p := hosttest.Provider(t, New, settings)
	worker := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	worker.Env = append(os.Environ(), stateVariable+"="+settings.StateDir, "SANDYARD_TEST_GUEST="+settings.Guest)
	_, err := worker.StdinPipe()
	must(t, err)
	said, err := worker.StdoutPipe()
	must(t, err)
	must(t, worker.Start())
	handle, err := bufio.NewReader(said).ReadString('\n')
	must(t, err)
	spare := awaitSpare(t, settings)
	must(t, worker.Process.Kill())
	_ = worker.Wait()
	hosttest.Eventually(t, "the spare to end", func() bool { return !spare.Running() })
	hosttest.Open(t, p, providers.Ref{Handle: providers.Handle(strings.TrimSpace(handle)), Existing: true}).Want("echo up", "up\n")
}
