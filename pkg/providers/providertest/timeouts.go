package providertest

import (
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var timeoutChecks = checks{
	"AChildInAnotherSessionIsKilled":    killsChild(`setsid sh -c 'echo go; sleep 600'`),
	"AChildThatHidesIsKilled":           killsChild(`env -i setsid sh -c '( (echo go; sleep 600) & ) &'`),
	"EarlierProcessesAreSpared":         (*suite).sparesEarlier,
	"TheBackstopAnswersForAFrozenGuest": (*suite).backstop,
}

// Nothing is killed in an attached environment.
var attachedTimeoutChecks = checks{
	"TheJobGoesOnAndSaysSo":     (*suite).stillRunning,
	"EarlierProcessesAreSpared": (*suite).sparesEarlier,
}

func (s *suite) stillRunning(t *testing.T) {
	box := s.session(t)
	r := box.Do(client.Command("until [ -e go ]; do echo waiting; sleep 0.1; done; touch lived"), client.Options{Timeout: time.Second})
	wantStatus(t, r, wire.StatusTimedOut)
	wantNotice(t, r, wire.NoticeStillRunning)
	box.Want("touch go; until [ -e lived ]; do sleep 0.1; done", "")
}

// killsChild takes a command that prints "go" and goes on running.
func killsChild(child string) func(*suite, *testing.T) {
	return func(s *suite, t *testing.T) {
		box := s.session(t)
		r := &client.Result{}
		for timeout := 500 * time.Millisecond; len(r.Stdout) == 0; timeout *= 2 { // until the child has had time to start
			r = box.Do(client.Command("("+child+") & sleep 600"), client.Options{Timeout: timeout})
			wantStatus(t, r, wire.StatusTimedOut)
		}
		if string(r.Stdout) != "go\n" || len(r.Stderr) > 0 {
			t.Errorf("got %s\nwant only go", describe(r))
		}
		if running := box.leftBehind(); running != "" {
			t.Errorf("the job left %q", running)
		}
	}
}

func (s *suite) sparesEarlier(t *testing.T) {
	box := s.session(t)
	box.startServer()
	r := box.Do(client.Command("python3 -c 'import time; time.sleep(60)'"), client.Options{Timeout: time.Second})
	wantStatus(t, r, wire.StatusTimedOut)
	box.askServer()
}

func (s *suite) backstop(t *testing.T) {
	box := s.session(t)
	box.Want("echo a > f; echo b > ~/g", "")
	s.Freeze(t, box)
	r := box.Do(client.Command("sleep 60"), client.Options{Timeout: time.Second})
	wantStatus(t, r, wire.StatusTimedOut)
	wantNotice(t, r, wire.NoticeSandboxRestarted)
	box.Want("cat f ~/g", "a\nb\n")
}
