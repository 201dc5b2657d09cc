//go:build upgrade

package upgrade

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A rollingFleet has one node, which can change its build. Its sandbox's guest is of the first build that it ran.
type rollingFleet struct {
	*rig.Cluster
	t      *testing.T
	worker *rig.Worker
	agent  *client.Client
}

func newRollingFleet(t *testing.T, first string) *rollingFleet {
	f := &rollingFleet{Cluster: rig.NewCluster(t, releasedDir, 1), t: t}
	f.worker = f.NewWorker()
	f.startWorker(first)
	f.agent = f.Client()
	return f
}

func (f *rollingFleet) startWorker(bin string) {
	f.worker.Bin = bin
	f.worker.Start("profiles: {default: {}}")
}

func (f *rollingFleet) replaceWorker(bin string) {
	f.worker.Signal(syscall.SIGTERM)
	f.startWorker(bin)
}

func (f *rollingFleet) start(command string, o client.Options) *client.Task {
	f.t.Helper()
	task, _, err := f.agent.Start(testfleet.Context(f.t), client.Command(command), o)
	testfleet.Check(f.t, err)
	return task
}

func (f *rollingFleet) want(task *client.Task, stdout string) {
	f.t.Helper()
	result, err := task.Wait(testfleet.Context(f.t))
	if err != nil || result.Status != wire.StatusCompleted || string(result.Stdout) != stdout {
		f.t.Fatalf("got %s with %q and the error %v, want %q", result.Status, result.Stdout, err, stdout)
	}
}

func (f *rollingFleet) echo(word string, o client.Options) {
	f.t.Helper()
	f.want(f.start("echo "+word, o), word+"\n")
}

func TestRestore_AReleasedGuestRunsNewJobs(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]client.Options{"in turn": {}, "in the background": {Background: true}} {
		for _, later := range []int{1, 3} {
			t.Run(fmt.Sprint(later, " ", name), func(t *testing.T) {
				t.Parallel()
				f := newRollingFleet(t, releasedDir)
				f.want(f.start("echo kept > /dev/shm/f", client.Options{}), "")
				restore := f.BackUp()
				for range later {
					f.replaceWorker(releasedDir)
					f.echo("old", o)
				}
				f.worker.Signal(syscall.SIGTERM)
				restore()
				f.startWorker(binDir)
				for i := range 4 {
					f.echo(fmt.Sprint("new", i), o)
				}
				f.want(f.start("cat /dev/shm/f", client.Options{}), "kept\n")
			})
		}
	}
}

func TestRollBack_TheReleasedWorkerCollectsJobsAndRunsMore(t *testing.T) {
	t.Parallel()
	for name, guest := range map[string]string{"a released guest": releasedDir, "a new guest": binDir} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRollingFleet(t, guest)
			f.echo("first", client.Options{})
			f.replaceWorker(binDir)
			reader := f.start("echo once >> tally; cat", client.Options{Background: true})
			f.echo("second", client.Options{})
			f.replaceWorker(releasedDir)
			testfleet.Check(t, reader.CloseInput(testfleet.Context(t)))
			f.want(reader, "")
			f.want(f.start("cat tally", client.Options{}), "once\n")
		})
	}
}
