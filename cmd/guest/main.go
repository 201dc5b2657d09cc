// The runtime would otherwise keep the host's cgroup files open, and poll them.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0

// Command guest is pid 1 of every sandbox. Containers need it static: CGO_ENABLED=0.
package main

import (
	"fmt"
	"os"
	"runtime"

	"github.com/sandyard-project/sandyard/internal/guest"
)

// The main thread decides which cgroup the guest's memory counts against, so it
// must never become the thread that forks jobs.
func init() { runtime.LockOSThread() }

func main() {
	if err := guest.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "guest:", err)
		os.Exit(1)
	}
}
