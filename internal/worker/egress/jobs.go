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
	// ofCredentials has only a few notices for each credential, so none is left out.
	ofCredentials []wire.Notice
	packages      packageNotes
}

func (js *jobs) begin() *job {
	j := new(job)
	js.mu.Lock()
	defer js.mu.Unlock()
	j.ofCredentials, js.untold = js.untold, nil
	js.running = append(js.running, j)
	return j
}

// end may be called more than once.
func (js *jobs) end(j *job) []wire.Notice {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.running = slices.DeleteFunc(js.running, func(other *job) bool { return other == j })
	notices := slices.Concat(j.ofCredentials, j.notices, j.packages.notices())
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
	js.mu.Lock()
	defer js.mu.Unlock()
	if len(js.running) == 0 {
		js.untold = withNotice(js.untold, notice)
	}
	for _, j := range js.running {
		j.ofCredentials = withNotice(j.ofCredentials, notice)
	}
}

// notifyRunning keeps nothing for the next job, by when the notice may be untrue.
func (js *jobs) notifyRunning(notice wire.Notice) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, j := range js.running {
		j.ofCredentials = withNotice(j.ofCredentials, notice)
	}
}

func (js *jobs) notePackages(note func(*packageNotes)) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, j := range js.running {
		note(&j.packages)
	}
}

func withNotice(notices []wire.Notice, notice wire.Notice) []wire.Notice {
	if slices.Contains(notices, notice) {
		return notices
	}
	return append(notices, notice)
}

func (js *jobs) notify(notice wire.Notice) {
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
