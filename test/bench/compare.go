package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/display"
)

// rounds is how often the subjects take turns, so that a noisy spell hits all alike.
const rounds = 20

// A subject is one thing to time.
type subject struct {
	name string
	step func() error
}

// compare prints each subject's times, and its median as a multiple of the first's.
func compare(w io.Writer, samples int, subjects ...subject) error {
	times := make([][]time.Duration, len(subjects))
	for round := range rounds + 1 { // the first warms up, and is not counted
		for i, s := range subjects {
			for range max(1, samples/rounds) {
				began := time.Now()
				if err := s.step(); err != nil {
					return fmt.Errorf("%s: %w", s.name, err)
				}
				if round > 0 {
					times[i] = append(times[i], time.Since(began))
				}
			}
		}
	}

	rows := [][]string{{"", "median", "p99", "ratio"}}
	for i, s := range subjects {
		median := percentile(times[i], 50)
		rows = append(rows, []string{
			s.name, millis(median), millis(percentile(times[i], 99)), fmt.Sprintf("%.3g", float64(median)/float64(percentile(times[0], 50))),
		})
	}
	return display.Table(w, rows)
}

func percentile(times []time.Duration, p int) time.Duration {
	slices.Sort(times)
	return times[(len(times)-1)*p/100]
}

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
