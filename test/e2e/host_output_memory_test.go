//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// maxWorkerGrowth is how many bytes the output of many jobs may add to a worker.
const maxWorkerGrowth = 200e6

// memoryOf reads a figure of a process's status, in bytes.
func memoryOf(t *testing.T, pid int, figure string) float64 {
	t.Helper()
	_, line, _ := strings.Cut(readFile(t, fmt.Sprintf("/proc/%d/status", pid)), "\n"+figure+":")
	var kibibytes float64
	_, err := fmt.Sscan(line, &kibibytes)
	check(t, err)
	return kibibytes * 1024
}

// watchGrowth returns the function that requires the worker's peak to have stayed near its present size.
func watchGrowth(t *testing.T, pid int) (wantLittle func()) {
	t.Helper()
	const resetPeak = "5"
	check(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetPeak), 0))
	before := memoryOf(t, pid, "VmRSS")
	return func() {
		t.Helper()
		growth := memoryOf(t, pid, "VmHWM") - before
		t.Logf("the worker grew by %.0f MB", growth/1e6)
		// The race detector multiplies a program's memory.
		if growth >= maxWorkerGrowth && !hasRaceDetector() {
			t.Errorf("want under %.0f MB", maxWorkerGrowth/1e6)
		}
	}
}

func TestHost_OutputThatNobodyReadsTakesLittleOfTheWorkersMemory(t *testing.T) {
	t.Parallel()
	const jobs, size = 64, 10_000_000
	f := startedFleet(t, "")
	sh := newShell(t, f)
	sh.run("mkdir printed").WantStatus(0)
	wantLittle := watchGrowth(t, f.WorkerPID())
	var task string
	for i := range jobs {
		task = sh.background(fmt.Sprintf("head -c %d /dev/zero; touch printed/%d; exec sleep 600", size, i))
	}
	sh.run(fmt.Sprintf("until [ $(ls printed | wc -l) = %d ]; do sleep 0.1; done", jobs)).WantStatus(0)
	wantLittle()
	providertest.Eventually(t, "all of the last job's output", func() bool { return len(sh.submit("logs", task).WantStatus(0).Stdout) == size })
}

func TestHost_CellsThatShowMuchTakeLittleOfTheWorkersMemory(t *testing.T) {
	t.Parallel()
	const cells, size = 32, 8_000_000
	fleet := testfleet.Start(t) // a local fleet's worker would also hold the server, and what that stores
	w := rig.NewWorker(t, binDir, fleet.Worker.Path).Start("worker: {concurrency: 32}\n" + fleetPlainConfig)
	agent := rawConnect(t, fleet, fleet.Agent("ada"))
	inEachSession := func(code string) (results []*client.Result) {
		var tasks []*client.Task
		for i := range cells {
			tasks = append(tasks, agent.start(client.Code("python", code), client.Options{Session: fmt.Sprint(i), Context: "c"}))
		}
		for _, task := range tasks {
			results = append(results, agent.wantResult(task, wire.StatusCompleted, ""))
		}
		return results
	}
	inEachSession(fmt.Sprintf("class Large:\n def _repr_html_(self): return 'x' * %d", size))

	wantLittle := watchGrowth(t, w.PID())
	for i, result := range inEachSession("Large()") {
		if !slices.ContainsFunc(result.Outputs, func(d wire.Display) bool { return len(d.Data) == size }) {
			t.Errorf("cell %d did not show its %d bytes", i, size)
		}
	}
	wantLittle()
}
