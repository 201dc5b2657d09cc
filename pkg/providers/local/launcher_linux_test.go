package local

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/launcher"
)

// It is not parallel, since all tests share the launcher.
func TestLauncher_StartsGuestsWhichOutliveIt(t *testing.T) {
	settings := withOwnGuest(t, hosttest.Settings(t))
	p := hosttest.Provider(t, New, settings)
	openFromLauncher := func() hosttest.Box {
		box := hosttest.Open(t, p, newRef(""))
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", hosttest.Guest(t, settings, box.Info().Handle).Pid))
		must(t, err)
		if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", launcher.Pid())) {
			t.Errorf("the guest is no child of the launcher, %d:\n%s", launcher.Pid(), status)
		}
		return box
	}
	first := openFromLauncher()
	first.Want("sleep 600 >/dev/null 2>&1 & echo $! > pid", "")
	must(t, syscall.Kill(awaitSpare(t, settings).Pid, syscall.SIGKILL))
	must(t, syscall.Kill(launcher.Pid(), syscall.SIGKILL))
	openFromLauncher().Want("echo up", "up\n")
	first.Want("kill $(cat pid)", "")
}
