package local

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
)

// inOwnMounts runs the test again in a mount namespace of its own, and reports whether this is that run.
func inOwnMounts(t *testing.T) bool {
	const variable = "SANDYARD_TEST_OWN_MOUNTS"
	if os.Getenv(variable) != "" {
		return true
	}
	if os.Geteuid() != 0 {
		t.Skip("it takes root to change how /proc is mounted")
	}
	cmd := exec.Command("/proc/self/exe", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func TestHostWithUnusualMounts(t *testing.T) {
	t.Parallel()
	if !inOwnMounts(t) {
		return
	}
	for _, flags := range []uintptr{syscall.MS_NOATIME, syscall.MS_STRICTATIME, syscall.MS_RELATIME | syscall.MS_NODIRATIME} {
		must(t, syscall.Mount("", "/proc", "", syscall.MS_REMOUNT|syscall.MS_BIND|flags, ""))
		open(t, hosttest.Settings(t)).Want("echo up", "up\n")
	}

	mount := t.TempDir()
	must(t, syscall.Mount("tmpfs", mount, "tmpfs", syscall.MS_NOEXEC, ""))
	t.Cleanup(func() { must(t, syscall.Unmount(mount, syscall.MNT_DETACH)) })
	var log strings.Builder
	settings := hosttest.Settings(t)
	settings.StateDir, settings.Log = filepath.Join(mount, "a", "b"), zerolog.New(&log)
	hosttest.Provider(t, New, settings)
	if want := mount + " is mounted noexec"; !strings.Contains(log.String(), want) {
		t.Errorf("the log is %q, want %q in it", &log, want)
	}
}
