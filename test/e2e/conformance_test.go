package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestConformance_Local(t *testing.T) {
	t.Parallel()
	backend := hostBackend("local")
	backend.Claims = providertest.LocalClaims()
	if os.Geteuid() == 0 { // TestConformance_LocalWithoutRoot has these
		backend.Select = func(check string) bool { return !slices.Contains(bulkChecks, check) }
	}
	providertest.Run(t, backend)
}

func TestConformance_Subprocess(t *testing.T) {
	t.Parallel()
	backend := hostBackend("subprocess")
	backend.Claims, backend.Select = providertest.GuestClaims(wire.IsolationNone), differsByHost
	providertest.Run(t, backend)
}

// bulkChecks take more CPU than all the others together.
var bulkChecks = []string{"Files/AVeryLargeFileGoesUpAndDown", "Files/AStoppedPutIsAllOrNone", "Snapshots/ADamagedLayerGivesNoSandbox"}

// differsByHost leaves out the slow checks of what is the same code however a guest is started:
// the queue, the worker's timers, and the carrying of many bytes.
func differsByHost(check string) bool {
	return !slices.Contains(bulkChecks, check) && !slices.Contains([]string{
		"Files/AnySizeGoesUpAndDown", "Output/AFloodHarmsNoOneElse", "Output/TruncationKeepsBothEnds",
		"Recovery/ARetryRunsOnce", "Recovery/NewJobsRunAfterARestore", "Lifecycle/AnUnusedSessionIsDestroyed",
	}, check)
}

// Without root, the local provider maps users and sets limits in other ways.
func TestConformance_LocalWithoutRoot(t *testing.T) {
	t.Parallel()
	runWithoutRoot(t, "^TestConformance_Local$")
}

// The tests named TestHost_ are about limits and the host, which differ for an ordinary user.
func TestWithoutRoot(t *testing.T) {
	t.Parallel()
	runWithoutRoot(t, "^TestHost_")
}

// runWithoutRoot runs the tests that match pattern again, as an ordinary user.
func runWithoutRoot(t *testing.T, pattern string) {
	if os.Geteuid() != 0 {
		t.Skipf("%s runs without root already", pattern)
	}
	const nobody = 65534
	dir, err := os.MkdirTemp("", "sandyard-nobody-") // t.TempDir lies in a folder that only we can enter
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chown(dir, nobody, nobody))
	self, err := os.Executable()
	check(t, err)
	tests := filepath.Join(dir, "e2e.test")
	check(t, exec.Command("install", "-m", "755", self, tests).Run()) // a file that we had open for writing could be busy

	cmd := exec.CommandContext(t.Context(), tests,
		"-test.run="+pattern, "-test.parallel=4", "-test.timeout=10m", "-test.v="+strconv.FormatBool(testing.Verbose()))
	cmd.Dir, cmd.Env = dir, append(os.Environ(), binVariable+"="+binDir, "HOME="+dir, "TMPDIR="+dir, "SANDYARD_TEST_CGROUPS=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	output, err := cmd.CombinedOutput()
	t.Logf("as uid %d:\n%s", nobody, output)
	check(t, err)
}

func hostBackend(providerType string) providertest.Backend {
	return providertest.HostBackend(binDir, providerType)
}

// recordedGuests returns the guests that a provider has started.
func recordedGuests(t *testing.T, f *providertest.Fleet, providerType string) []process.Identity {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(f.Home, "fleet", "node", providerType, "guests", "*", "guest.json"))
	check(t, err)
	var guests []process.Identity
	for _, path := range paths {
		var record struct{ Guest process.Identity }
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &record) == nil { // or it has just been stopped
			guests = append(guests, record.Guest)
		}
	}
	return guests
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
