package main

import (
	"fmt"
	"os/exec"
	"runtime"

	"github.com/sandyard-project/sandyard/pkg/client"
)

// systemPython is the one that a local sandbox has.
const systemPython = "/usr/bin/python3"

func latency(b *bench) {
	f := b.startFleet(localProfile)
	fork, writes := timed("fork and exec of true", program("true")), timed("three synced JetStream writes", b.threeWrites(f))
	warm := timed("warm true", f.step(doTrue))
	cell := timed("warm Python cell", func() error { return f.do(client.Code("python", "n = 1"), client.Options{Context: "main"}) })
	compare(*samples, fork, writes, warm, timed("the same as a shell command", f.step(client.Command("true"))), cell)
	floor := fork.median() + writes.median()
	atMost("warm true, in floors", warm.median()/floor, 1.3)
	atMost("its 99th percentile, in floors", warm.percentile(99)/floor, 4)

	if _, err := exec.LookPath("bwrap"); err != nil {
		check(fmt.Errorf("the next baseline is bubblewrap; install it: %w", err))
	}
	bubblewrap := timed("a bubblewrap start", program("bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr",
		"--symlink", "usr/bin", "/bin", "--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "true"))
	python := timed("bare python3 -c", program(systemPython, "-c", "n = 1"))
	first := timed("first command of a new session", f.inNewSession)
	pooled := b.startFleet("profiles: {default: {type: local, warm_pool: 1}}\n").fromPool()
	process := timed("a whole submit run process", func() error { return f.command("submit", "run", "--", "true").Run() })
	process.before, cell.times = pooled.before, nil               // so that no refill is under way
	compare(80, bubblewrap, first, pooled, process, python, cell) // under 100 sandboxes are awake
	atMost("a new session, in bubblewrap starts", first.median()/bubblewrap.median(), 2.5)
	atMost("the same from a warm pool", pooled.median()/bubblewrap.median(), 1.5)
	atMost("a submit process, in bubblewrap starts", process.median()/bubblewrap.median(), 3)
	atLeast("cells in the time of one python3", python.median()/cell.median(), 7)
}

func throughput(b *bench) {
	const sessions, steps = 64, 1000
	f := b.startFleet("worker: {concurrency: 64}\n" + localProfile)
	forks := batch("fork and exec, on all cores", 2*runtime.NumCPU(), steps, anyCaller(program("true")))
	writes := batch("three synced writes, from 64 callers", sessions, steps, anyCaller(b.threeWrites(f)))
	whole := batch("true, in 64 sessions", sessions, steps, f.inSession)
	compare(5, forks, writes, whole)
	fmt.Printf("  commands a second: %.0f\n", steps*1000/whole.median())
	atLeast("its rate, in percent of the lower baseline's", 100*max(forks.median(), writes.median())/whole.median(), 60)
}
