package local

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/testing/testmounts"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
)

func TestHostWithUnusualMounts(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("it takes root to change how /proc is mounted")
	}
	if !testmounts.Own(t) {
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
