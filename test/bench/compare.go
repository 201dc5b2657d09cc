package main

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// rounds is how often the subjects take turns, so that a noisy spell hits all alike.
const rounds = 20

// A subject is one thing to time.
type subject struct {
	name string
	step func() error
	// before, if set, comes ahead of each step and is not timed.
	before func()
	times  []time.Duration
}

func timed(name string, step func() error) *subject { return &subject{name: name, step: step} }

// measure has the subjects take turns, and records their times.
func measure(samples int, subjects ...*subject) {
	turns := min(rounds, samples)
	for round := range turns + 1 { // the first warms up, and is not counted
		for _, s := range subjects {
			for range samples / turns {
				if s.before != nil {
					s.before()
				}
				if took := elapsed(s.step); round > 0 {
					s.times = append(s.times, took)
				}
			}
		}
	}
}

// compare measures the subjects, and prints their times.
func compare(samples int, subjects ...*subject) {
	measure(samples, subjects...)
	report(subjects...)
}

func report(subjects ...*subject) {
	rows := [][]string{{"", "median", "p99"}}
	for _, s := range subjects {
		rows = append(rows, []string{s.name, fmt.Sprintf("%.2f ms", s.median()), fmt.Sprintf("%.2f ms", s.percentile(99))})
	}
	check(display.Table(os.Stdout, rows))
}

func elapsed(step func() error) time.Duration {
	began := time.Now()
	check(step())
	return time.Since(began)
}

// percentile is in milliseconds.
func (s *subject) percentile(p int) float64 {
	slices.Sort(s.times)
	return s.times[(len(s.times)-1)*p/100].Seconds() * 1000
}

func (s *subject) median() float64 { return s.percentile(50) }

func atMost(what string, figure, target float64) {
	verdict(what, figure, "at most", target, figure <= target)
}

func atLeast(what string, figure, target float64) {
	verdict(what, figure, "at least", target, figure >= target)
}

func verdict(what string, figure float64, bound string, target float64, met bool) {
	fmt.Printf("  %s: %.3g (target: %s %g, %s)\n", what, figure, bound, target, map[bool]string{true: "met", false: "MISSED"}[met])
}

// together has some callers share a number of steps. Each passes its own number.
func together(callers, steps int, step func(caller int) error) error {
	var taken atomic.Int64
	all := pool.New().WithErrors().WithFirstError()
	for caller := range callers {
		all.Go(func() (err error) {
			for err == nil && taken.Add(1) <= int64(steps) {
				err = step(caller)
			}
			return err
		})
	}
	return all.Wait()
}

// batch is a subject whose one step is many, side by side.
func batch(name string, callers, steps int, step func(caller int) error) *subject {
	return timed(fmt.Sprintf("%d times %s", steps, name), func() error { return together(callers, steps, step) })
}

func anyCaller(step func() error) func(int) error { return func(int) error { return step() } }
