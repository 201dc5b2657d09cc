// Package hosttest helps to test the providers whose guests run on this machine.
package hosttest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testbin"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// WaitTimeout bounds every wait. It is long, for a busy machine.
const WaitTimeout = 30 * time.Second

// guestVariable hands the guest to a test binary that is run again as another user.
const guestVariable = "SANDYARD_TEST_GUEST"

var guest = os.Getenv(guestVariable)

// Main puts the guest in a folder that only we can enter, and runs the tests.
func Main(m *testing.M) int {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait
	if guest != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "guest-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	guest = filepath.Join(dir, "guest")
	bin, err := testbin.Programs()
	if err == nil {
		err = exec.Command("cp", filepath.Join(bin, "guest"), guest).Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "get the guest:", err)
		return 1
	}
	return m.Run()
}

// Rootless runs the tests that match pattern again as an ordinary user. For
// such a user it has nothing to add, as they are running that way already.
func Rootless(t *testing.T, pattern string) {
	if os.Geteuid() != 0 {
		return
	}
	const nobody = 65534
	dir, err := os.MkdirTemp("", "rootless-")
	Must(t, err)
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	self, err := os.Executable()
	Must(t, err)
	for name, from := range map[string]string{"test": self, "guest": guest} {
		Must(t, exec.Command("install", "-o", fmt.Sprint(nobody), from, filepath.Join(dir, name)).Run())
	}
	Must(t, os.Chown(dir, nobody, nobody))

	cmd := exec.Command(filepath.Join(dir, "test"), "-test.run", pattern, "-test.timeout", "5m")
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "TMPDIR=" + dir, guestVariable + "=" + filepath.Join(dir, "guest")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("as user %d: %v\n%s", nobody, err, output)
	}
}

// HasCgroups reports whether this user can make the cgroups of every limit, without asking the code under test.
// It can see that of version 1. For version 2, whoever has delegated a cgroup sets SANDYARD_TEST_CGROUPS to true.
func HasCgroups() bool {
	const writable = 2 // W_OK
	closed := func(controller string) bool {
		return syscall.Access("/sys/fs/cgroup/"+controller+"/tasks", writable) != nil
	}
	return os.Getenv("SANDYARD_TEST_CGROUPS") == "true" || !slices.ContainsFunc([]string{"memory", "cpu", "pids"}, closed)
}

// Settings returns those of a new worker, whose state directory has a long path.
func Settings(t testing.TB) providers.Settings {
	state := filepath.Join(t.TempDir(), strings.Repeat("state", 40))
	return providers.Settings{Profile: "test", Owner: t.Name(), StateDir: state, Guest: guest}
}

// Provider makes a provider, whose sandboxes are destroyed when the test ends.
func Provider(t testing.TB, factory providers.Factory, settings providers.Settings) providers.Provider {
	t.Helper()
	p, err := factory(t.Context(), settings)
	Must(t, err)
	t.Cleanup(func() {
		listings, err := p.List(context.Background())
		Must(t, err)
		for _, l := range listings {
			Must(t, p.Destroy(context.Background(), l.Handle))
		}
	})
	return p
}

// Guest returns the process of a running sandbox's guest.
func Guest(t testing.TB, settings providers.Settings, handle providers.Handle) process.Identity {
	t.Helper()
	place, err := host.PlaceOf(settings.StateDir, handle)
	Must(t, err)
	running := place.Guest()
	if running.Pid == 0 {
		t.Fatal("the sandbox has no running guest")
	}
	return running
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for something that gives no signal of its own.
func Eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(WaitTimeout); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}
