package cgroup

import (
	"os"
	"strconv"
	"sync"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// UnifiedMount returns where version 2 is mounted, alone or beside version 1, or "".
var UnifiedMount = sync.OnceValue(func() string {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(dir + "/cgroup.controllers"); err == nil {
			return dir
		}
	}
	return ""
})

// Describe returns the files from which runtimes read these limits, by their paths in a hierarchy.
func Describe(limits providers.Limits) map[string]string {
	files := map[string]string{"cgroup.controllers": "cpu memory", "memory.max": "max", "memory.high": "max", "cpu.max": "max " + strconv.Itoa(cpuPeriod)}
	if limits.MemoryMB > 0 {
		files["memory.max"], files["memory.swap.max"] = memoryBytes(limits), "0"
		// For Node, where the host has version 1 too.
		files["memory/memory.limit_in_bytes"], files["memory/memory.soft_limit_in_bytes"] = memoryBytes(limits), memoryBytes(limits)
	}
	if limits.CPU > 0 {
		files["cpu.max"] = cpuQuota(limits) + " " + strconv.Itoa(cpuPeriod)
	}
	return files
}
