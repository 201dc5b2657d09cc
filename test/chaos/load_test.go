//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// window is how many of a session's requests may be without a result.
const window = 4

// A load has each of some sessions append its requests' numbers to a file, each with a number that is new at every run.
type load struct {
	t      *testing.T
	client *client.Client
	ctx    context.Context
	tasks  conc.WaitGroup

	ending             atomic.Bool
	answered, repeated atomic.Int64
	// unavailable counts the times that the agent was told of a fleet that is down.
	unavailable atomic.Int64

	mu      sync.Mutex
	answers map[string][][]*client.Result // by session and number: that of each copy
	// failures are the times that the agent was told of one, for a request that it then got a result for.
	failures []string
}

func startLoad(t *testing.T, c *client.Client, sessions int) *load {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(*rounds)*8*time.Minute)
	l := &load{t: t, client: c, ctx: ctx, answers: map[string][][]*client.Result{}}
	t.Cleanup(func() {
		cancel()
		l.finish()
	})
	for s := range sessions {
		l.tasks.Go(func() { l.produce("s"+strconv.Itoa(s), rand.New(rand.NewPCG(*seed, uint64(s)))) })
	}
	return l
}

func (l *load) produce(session string, random *rand.Rand) {
	open := make(chan struct{}, window)
	for n := 0; !l.ending.Load(); n++ {
		l.mu.Lock()
		l.answers[session] = append(l.answers[session], nil)
		l.mu.Unlock()
		open <- struct{}{}
		l.send(session, n, true, func() {
			l.answered.Add(1)
			<-open
		})
		if random.IntN(10) == 0 { // again: one that is waiting or running, or one that is long done
			l.repeated.Add(1)
			l.send(session, max(0, n-random.IntN(3*window)), false, func() {})
		}
	}
}

// send returns once the request is accepted. Like any agent, it keeps the id when it tries again.
func (l *load) send(session string, n int, first bool, done func()) {
	action := client.Command(fmt.Sprintf(`echo %d %s $SRANDOM >> tally; tail -n 1 tally`, n, session))
	var task *client.Task
	told := map[wire.Status]bool{}
	result := l.untilAvailable(func() (r *client.Result) {
		task, r, _ = l.client.Start(l.ctx, action, client.Options{Session: session, ID: strconv.Itoa(n)})
		told[r.Status] = told[r.Status] || r.Error != nil
		return r
	})
	l.tasks.Go(func() {
		defer done()
		if task != nil {
			result = l.untilAvailable(func() *client.Result {
				again, _ := l.client.Task(task.Handle(), nil, nil)
				r, _ := again.Wait(l.ctx)
				told[r.Status] = told[r.Status] || r.Error != nil && r.Status != wire.StatusPending
				return r
			})
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.answers[session][n] = append(l.answers[session][n], result)
		// A refusal says that nothing ran, so the first copy that was not refused must be the one that did.
		refusedYetRan := first && told[wire.StatusRefused] && !told[wire.StatusPending] && result.Repeated
		if told[wire.StatusFailed] || told[wire.StatusInterrupted] || refusedYetRan {
			l.failures = append(l.failures, fmt.Sprintf("%s/%d: told %v", session, n, told))
		}
	})
}

// untilAvailable repeats a step for as long as its answer is the client's own word of an outage.
func (l *load) untilAvailable(step func() *client.Result) *client.Result {
	for {
		result := step()
		if result.Worker != "" || wire.CodeOf(result.Err()) != wire.CodeFleetUnavailable || l.ctx.Err() != nil {
			return result
		}
		l.unavailable.Add(1)
	}
}

// advance waits for some more results.
func (l *load) advance(by int) {
	l.t.Helper()
	for goal := l.answered.Load() + int64(by); l.answered.Load() < goal; {
		before := l.answered.Load()
		testfleet.Await(l.t, "another result", func() bool { return l.answered.Load() > before })
	}
}

// advanceAll waits until every session has the result of a request that was sent after this call.
func (l *load) advanceAll() {
	l.t.Helper()
	sent := func() map[string]int {
		l.mu.Lock()
		defer l.mu.Unlock()
		counts := map[string]int{}
		for session, answers := range l.answers {
			counts[session] = len(answers)
		}
		return counts
	}
	for session, before := range sent() {
		testfleet.Await(l.t, "a new result in the session "+session, func() bool { return sent()[session] > before+window+1 })
	}
}

func (l *load) finish() {
	l.ending.Store(true)
	l.tasks.Wait()
}
