package egress

import (
	"fmt"
	"slices"
	"sync"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const maxNotices = 8

// jobs are those of a scope that are running.
type jobs struct {
	mu      sync.Mutex
	running []*job
}

type job struct {
	notices []wire.Notice
	leftOut int
}

func (js *jobs) begin() *job {
	j := new(job)
	js.mu.Lock()
	defer js.mu.Unlock()
	js.running = append(js.running, j)
	return j
}

// end may be called more than once.
func (js *jobs) end(j *job) []wire.Notice {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.running = slices.DeleteFunc(js.running, func(other *job) bool { return other == j })
	if j.leftOut == 0 {
		return j.notices
	}
	return append(slices.Clip(j.notices), wire.Notice{
		Code:    wire.NoticeEgressDenied,
		Message: fmt.Sprintf("Further denials, not listed here: %d.", j.leftOut),
	})
}

func (js *jobs) anyRunning() bool {
	js.mu.Lock()
	defer js.mu.Unlock()
	return len(js.running) > 0
}

func (js *jobs) notify(message string) {
	notice := wire.Notice{Code: wire.NoticeEgressDenied, Message: message}
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, j := range js.running {
		switch {
		case slices.Contains(j.notices, notice):
		case len(j.notices) < maxNotices:
			j.notices = append(j.notices, notice)
		default:
			j.leftOut++
		}
	}
}
