package main

import (
	"fmt"
	"time"
)

func idle(b *bench) {
	const sandboxes, settle, window = 1000, 25 * time.Second, 30 * time.Second
	f := b.startFleet("worker: {max_sandboxes: 1000}\n" + localProfile)
	before := resident(f.pid())
	check(together(8, sandboxes, anyCaller(f.inNewSession)))
	time.Sleep(settle)

	guests := guestsOf(f.pid())
	worker, others := cpuTime(f.pid()), cpuTime(guests...)
	time.Sleep(window)
	worker, others = cpuTime(f.pid())-worker, cpuTime(guests...)-others
	var own float64
	for _, pid := range guests {
		own += memory(pid, "smaps_rollup", "Pss")
	}
	share := (resident(f.pid()) - before) / sandboxes
	fmt.Printf("%d guests and launchers of %.2f MB, and %.2f MB for each in the worker; in %v the worker used %v of CPU, and the guests %v\n",
		len(guests), own/sandboxes, share, window, worker.Round(time.Millisecond), others.Round(time.Millisecond))
	atMost("MB for each", own/sandboxes+share, 4)
	atMost("percent of a core in all", 100*float64(worker+others)/float64(window), 2)
}
