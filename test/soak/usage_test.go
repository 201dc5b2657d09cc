//go:build soak && linux

package soak

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

// A usage says how much of each thing is held. What is named in brackets is shown and not checked:
// results and the audit are stored for days by design, and the collector decides when memory goes back.
type usage map[string]int

func (u usage) above(earlier usage) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(u)) {
		if u[name] > earlier[name] && name[0] != '(' {
			names = append(names, name)
		}
	}
	return names
}

// atRest returns the median of each thing, once no session is left and nothing has fallen for some looks.
// The least would not do: a resting worker's count of goroutines dips for a moment now and then.
func (f *fleet) atRest(t *testing.T) usage {
	const looks = 15
	testfleet.Await(t, "the worker to let go of every session", func() bool { return f.metrics(t)["sandyard_sessions_owned"] == 0 })
	least := f.measure(t)
	var steady []usage
	for len(steady) < looks {
		time.Sleep(time.Second)
		now := f.measure(t)
		steady = append(steady, now)
		for _, name := range least.above(now) {
			least[name], steady = now[name], nil
		}
	}
	median := usage{}
	for name := range least {
		slices.SortFunc(steady, func(a, b usage) int { return a[name] - b[name] })
		median[name] = steady[looks/2][name]
	}
	return median
}

func (f *fleet) measure(t *testing.T) usage {
	f.mu.Lock()
	defer f.mu.Unlock()
	goroutines := runtime.NumGoroutine() // before the scrape adds its own
	metrics, store := f.metrics(t), filepath.Join(f.cluster.Dir, "nats-0")
	u := usage{
		"worker goroutines":   metrics["go_goroutines"],
		"client goroutines":   goroutines,
		"worker descriptors":  count("/proc/%d/fd/*", f.worker.PID()),
		"gateway descriptors": count("/proc/%d/fd/*", f.gateway.Process.Pid),
		"client descriptors":  count("/proc/%d/fd/*", os.Getpid()),
		"NATS consumers":      count("%s/*/*/*/streams/*/obs/*", store),
		"(NATS descriptors)":  count("/proc/%d/fd/*", f.cluster.PID(0)),
		"(worker heap bytes)": metrics["go_memstats_next_gc_bytes"] / 2,
	}
	u["state files"], u["state bytes"] = size(f.worker.NodeDir())
	_, u["(NATS bytes)"] = size(store)
	u["processes"], u["mounts"] = f.sandboxed()
	u["cgroups"] = 0
	for pattern := range f.cgroups {
		u["cgroups"] += count("%s", pattern)
	}
	for name, value := range u {
		f.most[name] = max(f.most[name], value)
	}
	return u
}

// metrics reads the worker's gauges.
func (f *fleet) metrics(t *testing.T) usage {
	r, _ := http.NewRequest(http.MethodGet, f.metricsURL, nil)
	r.Close = true
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Error(err)
		return nil
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	gauges := usage{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		number, _ := strconv.ParseFloat(value, 64)
		gauges[name] = int(number)
	}
	return gauges
}

var ownCgroup = regexp.MustCompile(`(?m)^\d+:([^:]*):(.*)/(sandyard-[0-9a-f]+-)`)

// sandboxed counts the processes that the worker or its launcher started or that see its volumes, and the mounts of
// those volumes in any namespace. So it finds a sandbox that the worker has lost, and no other fleet's.
func (f *fleet) sandboxed() (processes, mounts int) {
	// Mounts are listed by their path within their file system, which may not be the root's.
	volumes := []byte(strings.TrimPrefix(f.worker.NodeDir(), os.TempDir()))
	children := childrenOf(strconv.Itoa(f.worker.PID()))
	if i := slices.IndexFunc(children, isLauncher); i >= 0 {
		children = slices.Concat(children[:i], children[i+1:], childrenOf(children[i]))
	}
	namespaces := map[string]bool{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		table, _ := os.ReadFile(dir + "/mountinfo")
		if !slices.Contains(children, filepath.Base(dir)) && !bytes.Contains(table, volumes) {
			continue
		}
		processes++
		if !namespaces[string(table)] {
			namespaces[string(table)] = true
			mounts += bytes.Count(table, volumes)
		}
		groups, _ := os.ReadFile(dir + "/cgroup")
		for _, match := range ownCgroup.FindAllSubmatch(groups, -1) {
			f.cgroups[fmt.Sprintf("/sys/fs/cgroup/%s%s/%s*", match[1], match[2], match[3])] = true
		}
	}
	return processes, mounts
}

func count(pattern string, args ...any) int {
	paths, _ := filepath.Glob(fmt.Sprintf(pattern, args...))
	return len(paths)
}

func size(dir string) (files, bytes int) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // a sandbox is being destroyed
		}
		files++
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			bytes += int(info.Size())
		}
		return nil
	})
	return files, bytes
}

func childrenOf(pid string) (children []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); strings.Contains(string(status), "\nPPid:\t"+pid+"\n") {
			children = append(children, filepath.Base(filepath.Dir(file)))
		}
	}
	return children
}

func isLauncher(pid string) bool {
	command, _ := os.ReadFile("/proc/" + pid + "/cmdline")
	return string(command) == "sandyard-launcher\x00"
}
