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
	// untold holds the maskings at which no job was running, for the next.
	untold []wire.Notice
}

type job struct {
	notices []wire.Notice
	leftOut int
	// masked has at most one notice for each host of a credential, so none is left out.
	masked []wire.Notice
}

func (js *jobs) begin() *job {
	j := new(job)
	js.mu.Lock()
	defer js.mu.Unlock()
	j.masked, js.untold = js.untold, nil
	js.running = append(js.running, j)
	return j
}

// end may be called more than once.
func (js *jobs) end(j *job) []wire.Notice {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.running = slices.DeleteFunc(js.running, func(other *job) bool { return other == j })
	notices := slices.Concat(j.masked, j.notices)
	if j.leftOut == 0 {
		return notices
	}
	return append(notices, wire.Notice{
		Code:    wire.NoticeEgressDenied,
		Message: fmt.Sprintf("Further denials, not listed here: %d.", j.leftOut),
	})
}

func (js *jobs) anyRunning() bool {
	js.mu.Lock()
	defer js.mu.Unlock()
	return len(js.running) > 0
}

func (js *jobs) notifyMasked(message string) {
	notice := wire.Notice{Code: wire.NoticeSecretMasked, Message: message}
	add := func(notices *[]wire.Notice) {
		if !slices.Contains(*notices, notice) {
			*notices = append(*notices, notice)
		}
	}
	js.mu.Lock()
	defer js.mu.Unlock()
	if len(js.running) == 0 {
		add(&js.untold)
	}
	for _, j := range js.running {
		add(&j.masked)
	}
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
