// Command evaluation builds a task's image once, forks many attempts from it, and scores each with the task's tests.
// docs/evaluations.md walks through it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/client"
)

func main() {
	var e evaluation
	flag.StringVar(&e.task, "task", "task", "the task's folder: a Dockerfile, and scripts in tests/")
	flag.StringVar(&e.attempts, "attempts", "attempts", "a folder of scripts, which stand in for a model")
	flag.StringVar(&e.base, "base", "debian:12-slim", "the image that the task is built on")
	flag.IntVar(&e.count, "n", 32, "how many attempts to make")
	flag.Parse()
	if err := run(e); err != nil {
		fmt.Fprintln(os.Stderr, "evaluation:", err)
		os.Exit(1)
	}
}

func run(e evaluation) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if e.fleet, err = client.Connect(ctx, client.Config{}); err != nil {
		return err
	}
	defer e.fleet.Close()
	scores, err := e.run(ctx)
	if err != nil {
		return err
	}
	solved := 0
	for i, s := range scores {
		verdict := "fails " + strings.Join(s.failed, " ")
		if len(s.failed) == 0 {
			verdict = "passes"
			solved++
		}
		fmt.Printf("%2d  %-20s %s\n", i+1, s.attempt, verdict)
	}
	fmt.Printf("%d of %d attempts pass every test\n", solved, len(scores))
	return nil
}
