//go:build upgrade

package upgrade

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (f *rollingFleet) do(session string, action client.Action) {
	f.t.Helper()
	_, err := f.agent.Do(testfleet.Context(f.t), action, client.Options{Session: session})
	testfleet.Check(f.t, err)
}

func recordName(session string) string {
	return "session.default.agent." + wire.Address{Tenant: "default", Agent: "agent", Profile: "default", Session: session}.Scope(wire.PerSession).String()
}

// remembered returns the node's file for a session, or nil.
func (f *rollingFleet) remembered(session string) []byte {
	data, _ := os.ReadFile(filepath.Join(f.worker.NodeDir(), "sessions", recordName(session)))
	return data
}

// The release drops a record's seal, and does not keep the node's memory up.
func TestRecords_KeepWhatTheReleaseDidDuringARollBack(t *testing.T) {
	t.Parallel()
	f := newRollingFleet(t, binDir)
	for _, session := range []string{"extended", "paused", "destroyed", "again"} {
		f.do(session, client.Create(wire.Terms{Narrowed: true}, time.Hour))
		f.do(session, client.Command("touch "+session))
	}
	f.do("paused", client.Pause())
	wantFiles := func(session, files string) {
		t.Helper()
		f.want(f.start("ls", client.Options{Session: session}), files)
	}

	f.replaceWorker(releasedDir)
	wantFiles("extended", "extended\n")
	f.do("extended", client.Keep(5*time.Hour))
	f.do("paused", client.Keep(time.Hour))
	f.do("paused", client.Pause())
	f.do("destroyed", client.Destroy(client.DestroyOptions{}))
	f.do("again", client.Destroy(client.DestroyOptions{}))
	f.do("again", client.Command("touch new"))
	control := f.control()
	testfleet.Await(t, "the release to let the paused session go", func() bool {
		m, err := control.GetLastMsgForSubject(testfleet.Context(t), "sy.ctl."+recordName("paused"))
		var record queue.Record
		return err == nil && wire.Unmarshal(m.Data, &record) == nil && record.Owner == ""
	})
	before := f.remembered("paused")

	f.replaceWorker(binDir)
	testfleet.Await(t, "the node to catch up, with no request", func() bool {
		return f.remembered("destroyed") == nil && !bytes.Equal(f.remembered("paused"), before)
	})
	wantFiles("destroyed", "")
	wantFiles("again", "new\n")
	if count := f.worker.Count("record_refused") + f.worker.Count("record_mended"); count > 0 {
		t.Errorf("%d records were refused or mended, want none", count)
	}

	// What the node now remembers is what the release left.
	want := f.lifetimes()
	f.worker.Signal(syscall.SIGTERM)
	testfleet.Check(t, control.Purge(testfleet.Context(t), jetstream.WithPurgeSubject("sy.ctl.session.>")))
	f.startWorker(binDir)
	testfleet.Await(t, "the records to be mended", func() bool { return maps.Equal(f.lifetimes(), want) })
	wantFiles("extended", "extended\n")
}

func (f *rollingFleet) control() jetstream.Stream {
	f.t.Helper()
	js, err := jetstream.New(f.NATS())
	testfleet.Check(f.t, err)
	stream, err := js.Stream(testfleet.Context(f.t), "SY_CONTROL")
	testfleet.Check(f.t, err)
	return stream
}

// lifetimes returns when each session's sandbox ends, or zero.
func (f *rollingFleet) lifetimes() map[string]wire.Instant {
	f.t.Helper()
	sessions, err := f.agent.Sessions(testfleet.Context(f.t), "", "")
	testfleet.Check(f.t, err)
	ends := map[string]wire.Instant{}
	for _, s := range sessions {
		ends[s.Session] = cmp.Or(s.Tenure, &wire.Tenure{}).Ends
	}
	return ends
}
