package op

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/jobio"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// BackstopGrace is how long a sandbox has to answer a timeout or a cancel.
const BackstopGrace = 10 * time.Second

var errBackstop = errors.New("the sandbox did not answer in time")

// A clock times one attempt of a job. The sandbox itself ends the job at its timeout; the backstop is for one that does not.
type clock struct {
	began    time.Time
	timeout  time.Duration
	backstop time.Time
}

func startClock(timeout time.Duration) *clock {
	now := time.Now()
	return &clock{began: now, timeout: timeout, backstop: now.Add(timeout + BackstopGrace)}
}

func (c *clock) deadline() time.Time { return c.began.Add(c.timeout) }

// supervise calls step, and ends its context with errBackstop if it is overdue. It cancels the job if the worker
// halts or the disk is full. Once the job should be ending, no slow reader of its channel may keep its result back.
func (c *clock) supervise(ctx context.Context, j *job.Job, channel *jobio.Channel, step func(context.Context) error) error {
	var volume *sandbox.VolumeWatch
	if j.Connection != nil && !j.Entry.Traits.Brief {
		volume = j.Connection.Volume
	}
	stepping, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop(nil)
	watcher.Go(func() {
		timer := time.NewTimer(time.Until(c.deadline()))
		defer timer.Stop()
		select {
		case <-stepping.Done():
			if ctx.Err() == nil { // otherwise a reader must not keep the worker from letting go
				return
			}
		case <-j.Services.Host.Halting.Done():
			j.Entry.Cancel(nil)
		case <-volume.Full():
			j.Entry.Cancel(volume.Check(ctx))
		case <-j.Entry.Cancelled():
		case <-timer.C:
		}
		channel.StopBlocking()
		if soon := time.Now().Add(BackstopGrace); soon.Before(c.backstop) {
			c.backstop = soon
		}
		if event.Sleep(stepping, time.Until(c.backstop)) {
			stop(errBackstop)
		}
	})
	err := step(stepping)
	if err != nil && errors.Is(context.Cause(stepping), errBackstop) {
		return errBackstop
	}
	return err
}

// overran restarts the job's sandbox, and returns the job's result.
func (c *clock) overran(j *job.Job) job.Outcome {
	j.Session.Logger.Warn().Str("event", "backstop").Msg("a sandbox did not end its job in time; restarting it")
	j.Services.Reporter.Metrics.Backstop()
	record := j.Session.Log.Record().Sandbox
	notice := sandbox.Restarted("the sandbox stopped answering and was restarted", record, j.Request.Profile)
	if record != nil && record.Attached {
		notice = wire.Notice{Code: wire.NoticeStillRunning, Message: "the environment stopped answering, and the command may still be running there"}
	}
	j.Session.Sandbox.Restart(j.Claim.Boot)
	result := &wire.Result{Status: wire.StatusTimedOut, Duration: wire.MillisOf(time.Since(c.began)), Notices: []wire.Notice{notice}}
	if event.Closed(j.Entry.Cancelled()) {
		result.Status = wire.StatusCancelled
	}
	return job.Done(result)
}
