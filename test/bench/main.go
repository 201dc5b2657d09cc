// Command bench measures the whole path beside its baselines, interleaved in
// one run, with signatures and disk syncs on. It asserts nothing.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	bin        = flag.String("bin", "bin", "the folder of the programs")
	released   = flag.String("released", "", "the folder of the last release's programs, for the parts release and network")
	notebook   = flag.String("notebook", ".tools/notebook", "a Python environment that has ipykernel, for the part contexts")
	samples    = flag.Int("samples", 2000, "how many times to measure each quick case")
	crowdSize  = flag.Int("crowd", 2000, "the simulated workers of the part crowd; each brings 50 ended sessions and 5 waiting requests")
	treeFiles  = flag.Int("files", 20000, "how many files of 10 KB the tree has, in the parts snapshots and sync")
	withDocker = flag.Bool("docker", false, "compare a cold pull with that of a Docker engine, which must reach this machine's loopback")
	parts      = flag.String("parts", "release,latency,contexts,images,snapshots,throughput,idle,bulk,sync,tunnel,network,registry,crowd", "what to measure; there are also cluster, scale (which ends with trees) and engines (which ends with commit)")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	if *bin, err = filepath.Abs(*bin); err != nil {
		return err
	}
	all := map[string]func(*bench){
		"latency": latency, "throughput": throughput, "idle": idle, "bulk": bulk, "sync": syncTree, "tunnel": tunnel, "network": network, "registry": registry,
		"release": release, "images": images, "snapshots": snapshots, "scale": scale, "crowd": crowd, "cluster": cluster, "engines": engines,
		"contexts": contexts, "trees": snapshotsAtScale, "commit": snapshotsBesideDocker,
	}
	for name := range strings.SplitSeq(*parts, ",") {
		if all[name] == nil {
			return fmt.Errorf("there is no part %q", name)
		}
		fmt.Printf("\n== %s\n", name)
		if err := new(bench).run(all[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// A bench is one part's run. Like a test, it ends at the first failure and then cleans up.
type bench struct{ cleanups []func() error }

type failure struct{ error }

func (b *bench) run(part func(*bench)) (err error) {
	defer func() {
		p := recover()
		for _, cleanup := range slices.Backward(b.cleanups) {
			err = errors.Join(err, cleanup())
		}
		if f, ok := p.(failure); ok {
			err = errors.Join(f.error, err)
		} else if p != nil {
			panic(p)
		}
	}()
	part(b)
	return nil
}

func (b *bench) later(cleanup func() error) { b.cleanups = append(b.cleanups, cleanup) }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// folder is not in /tmp, which may be memory, where a sync costs nothing.
func (b *bench) folder() string {
	dir := must(os.MkdirTemp("/var/tmp", "sandyard-bench-"))
	b.later(func() error { return os.RemoveAll(dir) })
	return dir
}
