//go:build chaos

package chaos

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// findings hold examples of each broken promise.
type findings map[string][]string

const (
	ranTwice   = "ran twice"
	neverRan   = "never ran"
	outOfOrder = "ran out of order"
	badResult  = "has not the result of its run"
	notItsOwn  = "has the result of another"
	falseAlarm = "was said to have failed, and had not"
	twoResults = "has two stored results"
	notAudited = "is not in the audit exactly once"
)

func (f findings) add(kind, format string, args ...any) {
	f[kind] = append(f[kind], fmt.Sprintf(format, args...))
}

func (f findings) String() (text string) {
	for kind, examples := range f {
		text += fmt.Sprintf("\n%d times a request %s, such as %q", len(examples), kind, examples[:min(len(examples), 3)])
	}
	return text
}

// check ends the load, and holds what its agent was told against the files and the streams.
func (l *load) check(cluster *rig.Cluster) findings {
	l.finish()
	found := findings{}
	for _, failure := range l.failures {
		found.add(falseAlarm, "%s", failure)
	}
	for session, answers := range l.answers {
		file, err := l.client.Do(testfleet.Context(l.t), client.Command("cat tally"), client.Options{Session: session})
		testfleet.Check(l.t, err)
		found.checkFile(session, string(file.Stdout), answers)
	}
	l.checkStream(cluster, found)
	l.checkAudit(cluster, found)
	l.t.Logf("%d requests and %d duplicates; the agent heard of an outage %d times", l.answered.Load(), l.repeated.Load(), l.unavailable.Load())
	return found
}

func (f findings) checkFile(session, file string, answers [][]*client.Result) {
	lines, latest := map[int]string{}, -1
	for line := range strings.Lines(file) {
		n, _ := strconv.Atoi(strings.Fields(line)[0])
		if lines[n] != "" {
			f.add(ranTwice, "%s/%d", session, n)
		} else if lines[n] = line; n < latest {
			f.add(outOfOrder, "%s/%d after %d", session, n, latest)
		}
		latest = max(latest, n)
	}
	for n, copies := range answers {
		if lines[n] == "" {
			f.add(neverRan, "%s/%d", session, n)
		}
		for _, r := range copies { // no sandbox is killed, so none may be interrupted
			if r.ID != strconv.Itoa(n) || r.Session != session || len(r.Stdout) > 0 && !strings.HasPrefix(string(r.Stdout), fmt.Sprint(n, " ", session, " ")) {
				f.add(notItsOwn, "%s/%d: that of %s/%s, %q", session, n, r.Session, r.ID, r.Stdout)
			}
			if r.Error != nil && r.Status != wire.StatusPending && lines[n] != "" {
				f.add(falseAlarm, "%s/%d: %s, %v", session, n, r.Status, r.Err())
			}
			if r.Status != wire.StatusCompleted || r.ExitCode != 0 || string(r.Stdout) != lines[n] {
				f.add(badResult, "%s/%d: %s, %q, %v", session, n, r.Status, r.Stdout, r.Err())
			}
		}
	}
}

func TestCheckerFindsAForeignResultAndAFalseAlarm(t *testing.T) {
	found := findings{}
	found.checkFile("a", "0 a 7\n1 a 8\n2 a 9\n", [][]*client.Result{
		{{ID: "0", Session: "a", Status: wire.StatusCompleted, Stdout: []byte("0 a 7\n")}},
		{{ID: "1", Session: "a", Status: wire.StatusCompleted, Stdout: []byte("1 b 8\n")}},
		{{ID: "2", Session: "a", Status: wire.StatusFailed, Error: wire.Errorf(wire.CodeFleetUnavailable, "no answer")}},
	})
	if len(found[notItsOwn]) != 1 || len(found[falseAlarm]) != 1 {
		t.Errorf("want one of each, got%s", found)
	}
}

func (l *load) checkStream(cluster *rig.Cluster, found findings) {
	js, err := jetstream.New(cluster.NATS())
	testfleet.Check(l.t, err)
	reader, err := js.OrderedConsumer(l.ctx, "SY_STATE_default", jetstream.OrderedConsumerConfig{HeadersOnly: true})
	testfleet.Check(l.t, err)
	messages, err := reader.Messages()
	testfleet.Check(l.t, err)
	defer messages.Stop()
	results := map[string]int{}
	for left := uint64(1); left > 0; {
		m, err := messages.Next(jetstream.NextContext(l.ctx))
		testfleet.Check(l.t, err)
		if m.Headers().Get("Sy-Kind") == "" {
			if results[m.Subject()]++; results[m.Subject()] == 2 {
				found.add(twoResults, "%s", m.Subject())
			}
		}
		meta, err := m.Metadata()
		testfleet.Check(l.t, err)
		left = meta.NumPending
	}
	if len(results) < int(l.answered.Load()) {
		found.add(badResult, "the stream has only %d results", len(results))
	}
}

func (l *load) checkAudit(cluster *rig.Cluster, found findings) {
	testfleet.Await(l.t, "every request to be settled", func() bool {
		return strings.Contains(cluster.Yardctl("status", "--json").Stdout, `"unanswered":0`)
	})
	records := map[string]int{}
	for line := range strings.Lines(cluster.Yardctl("audit", "--json").WantStatus(0).Stdout) {
		var r audit.Record
		testfleet.Check(l.t, json.Unmarshal([]byte(line), &r))
		records[r.SessionDigest+"/"+r.ID]++
	}
	for session, answers := range l.answers {
		for n := range answers {
			if count := records[wire.SessionDigest(session)+"/"+strconv.Itoa(n)]; count != 1 {
				found.add(notAudited, "%s/%d: %d times", session, n, count)
			}
		}
	}
}
