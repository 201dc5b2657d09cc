package capacity

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/sandyard-project/sandyard/internal/testing/testmounts"
)

func TestMemoryWatch_DefaultsToAShareOfAContainersLimit(t *testing.T) {
	t.Parallel()
	if !testmounts.Own(t) {
		return
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	proc, err := procfs.NewDefaultFS()
	must(err)
	host, err := proc.Meminfo()
	must(err)
	ofHost := bytesOf(host.MemTotalBytes) / 5 * 4
	for _, test := range []struct {
		file, limit    string
		budgetMB, want int64
	}{
		{"memory.max", "524288000", 0, 400 << 20},
		{"memory/memory.limit_in_bytes", "524288000", 0, 400 << 20},
		{"memory.max", "max", 0, ofHost},
		{"memory/memory.limit_in_bytes", "9223372036854771712", 0, ofHost},
		{"memory.max", "524288000", 450, 450 << 20},
	} {
		must(syscall.Mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, ""))
		must(os.Mkdir("/sys/fs/cgroup/memory", 0o755))
		must(os.WriteFile(filepath.Join("/sys/fs/cgroup", test.file), []byte(test.limit+"\n"), 0o644))
		w := &MemoryWatch{BudgetMB: test.budgetMB, Limiter: NewSandboxLimiter(1), Processes: func() map[string][]int { return nil }}
		if _, budget := w.read(proc); budget != test.want {
			t.Errorf("with %s in %s and memory_mb %d, the budget is %d, want %d", test.limit, test.file, test.budgetMB, budget, test.want)
		}
	}
}
