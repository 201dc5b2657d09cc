package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/pkg/client"
)

// compareSessions times a fleet that knows ten sessions beside one that knows many. Each has had a real sandbox.
func compareSessions(bin string, samples, many int) (err error) {
	var subjects []subject
	for _, known := range []int{10, many} {
		f, failure := startFleet(bin, "worker: {max_sandboxes: 10}\n"+localProfile)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, f.stop()) }()
		makers := pool.New().WithErrors().WithFirstError().WithMaxGoroutines(8)
		for i := range known - 1 {
			makers.Go(f.stepIn(strconv.Itoa(i), client.Argv("true")))
		}
		if err := makers.Wait(); err != nil {
			return err
		}
		subjects = append(subjects, subject{fmt.Sprintf("warm true, with %d sessions known", known), f.step(client.Argv("true"))})
	}
	return compare(os.Stdout, samples, subjects...)
}
