package main

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// scale does each kind of work at a usual size and at ten times that, each on a new fleet.
func scale(b *bench) {
	const fewAwake = "worker: {max_sandboxes: 10}\n" + localProfile
	rows := [][]string{{"", "usual", "ten times", "time", "the worker's growth"}}
	grown := map[string]*fleet{}
	for _, work := range []struct {
		name  string
		usual int
		do    func(f *fleet, size int) error
	}{
		{"sessions", 1000, func(f *fleet, n int) error { return together(8, n, anyCaller(f.inNewSession)) }},
		{"queued requests", 500, deepQueue},
		{"stored results", 3000, func(f *fleet, n int) error { return together(8, n, f.inSession) }},
		{"MB of output", 200, func(f *fleet, n int) error { return f.output(n * 1e6)() }},
	} {
		var costs [2]cost
		for i, size := range []int{work.usual, 10 * work.usual} {
			f := b.startFleet(fewAwake)
			costs[i], grown[work.name] = costOf(f, func() error { return work.do(f, size) }), f
		}
		rows = append(rows, growthRow(strconv.Itoa(work.usual)+" "+work.name, costs))
	}
	check(display.Table(os.Stdout, rows))

	small := b.startFleet(fewAwake)
	check(together(1, 9, anyCaller(small.inNewSession)))
	few, many := timed("warm true, with 10 sessions known", small.step(doTrue)), timed("with 10,000", grown["sessions"].step(doTrue))
	compare(*samples, few, many, timed("with 30,000 stored results", grown["stored results"].step(doTrue)))
	atMost("with 10,000 sessions, as a multiple of that with 10", many.median()/few.median(), 1.2)

	snapshotsAtScale(b)
}

// A cost is the time of some work, and the MB that the worker grew by.
type cost struct {
	took   time.Duration
	growth float64
}

func costOf(f *fleet, work func() error) cost {
	watch := watchGrowth(f.pid())
	took := elapsed(work)
	return cost{took, watch()}
}

func (c cost) String() string { return fmt.Sprintf("%.2f s, %.0f MB", c.took.Seconds(), c.growth) }

// growthRow takes the costs at the usual size and at ten times that.
func growthRow(name string, costs [2]cost) []string {
	usual, large := costs[0], costs[1]
	return []string{name, usual.String(), large.String(), fmt.Sprintf("%.1f times", float64(large.took)/float64(usual.took)), fmt.Sprintf("%.1f times", large.growth/usual.growth)}
}

// deepQueue lets requests pile up behind one, and then waits for the last.
func deepQueue(f *fleet, depth int) error {
	plug, _, err := f.client.Start(ctx, client.Argv("sleep", "100"), client.Options{})
	for i := 0; i < depth && err == nil; i++ {
		_, _, err = f.client.Start(ctx, doTrue, client.Options{})
	}
	if err == nil {
		err = plug.Cancel(ctx)
	}
	if err != nil {
		return err
	}
	return f.do(doTrue, client.Options{})
}
