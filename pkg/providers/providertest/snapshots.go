package providertest

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var snapshotChecks = checks{
	"ForksHaveTheFilesAndShareNoWrite": forks,
	"JobsGoOnAndADatabaseStaysWhole":   snapshotUnderLoad,
	"ARestoreReplacesTheFilesOnce":     restoreOnce,
	"ADamagedLayerGivesNoSandbox":      damagedLayer,
	"AMountIsReadOnlyOrRefused":        mountedSnapshot,
}

var unsnapshottedChecks = checks{"ASnapshotIsRefused": func(s *suite, t *testing.T) {
	wantRefusal(t, s.session(t).Do(client.CreateSnapshot(wire.SnapshotOptions{}), client.Options{}), wire.CodeCapabilityUnsupported)
}}

// Snapshot takes one of the session, and returns its id.
func (s *Session) Snapshot() string {
	s.t.Helper()
	r := s.Do(client.CreateSnapshot(wire.SnapshotOptions{}), client.Options{})
	wantStatus(s.t, r, wire.StatusCompleted)
	return r.Snapshot.ID
}

// From returns a new session of a profile, which starts from a snapshot.
func (f *Fleet) From(t testing.TB, profile, snapshot string) *Session {
	t.Helper()
	s := f.Session(t, profile)
	s.OK(client.StartFrom(snapshot))
	return s
}

// makeFiles makes what a careless copy gets wrong, and editFiles changes that in each way that a layer must record.
const (
	makeFiles = `set -e
mkdir -p kept/deep gone swapped closed ~/own; echo 1 > kept/deep/a; echo 2 > gone/b; echo 3 > swapped/c; echo 4 > ~/own/d; echo 5 > .wh.e
echo 6 > closed/f; ln kept/deep/a kept/hard; ln -s /nowhere dangling; mkfifo pipe; touch -d @1000000000 kept/deep/a
chmod 751 kept/deep/a; chmod 555 closed; echo 7 > secret; chmod 0 secret`
	editFiles = `set -e
rm -r gone swapped; echo 8 > swapped; echo 9 >> ~/own/d; mv kept moved; chmod 755 closed; echo 10 > closed/g; chmod 555 closed`
	describeFiles = `for top in /workspace ~/own; do cd "$top"
find . -mindepth 1 \( -type d -printf '%p %m %U\n' -o -printf '%p %y %m %U %n %s %Ts %l\n' \) | sort
find . -type f -perm -400 -exec sha256sum {} + | sort; done`
)

// WantFilesTravel checks that a snapshot from one profile starts in another, and that one from there starts in the first.
func WantFilesTravel(t *testing.T, f *Fleet, from, to string) {
	t.Helper()
	first := f.Session(t, from)
	first.Want(makeFiles, "")
	second := f.From(t, to, first.Snapshot())
	second.Want(describeFiles, first.OK(client.Command(describeFiles)))
	second.Want(editFiles, "")
	f.From(t, from, second.Snapshot()).Want(describeFiles+"; chmod 600 /workspace/secret; cat /workspace/secret", second.OK(client.Command(describeFiles))+"7\n")
}

func forks(s *suite, t *testing.T) {
	source := s.session(t)
	source.Want(makeFiles, "")
	made, snapshot := source.OK(client.Command(describeFiles)), source.Snapshot()
	one := s.fleet.From(t, "default", snapshot)
	one.Want(describeFiles, made)
	one.Want(editFiles, "")
	edited := one.OK(client.Command(describeFiles))
	source.Want(describeFiles, made)
	source.Want("echo later > kept/hard", "")

	s.fleet.From(t, "default", snapshot).Want(describeFiles, made)
	s.fleet.From(t, "default", one.Snapshot()).Want(describeFiles, edited)
}

// writeDatabase keeps the sum of its rows at zero, in transactions that each touch many pages.
const writeDatabase = `
import sqlite3
db = sqlite3.connect("db")
db.executescript("pragma synchronous=off; pragma cache_size=2; create table t(n, pad)")
db.executemany("insert into t values(0, zeroblob(2000))", [()] * 200)
db.commit()
print("writing", flush=True)
while True:
    db.execute("update t set n = n + rowid % 2 * 2 - 1, pad = randomblob(20) || zeroblob(1980)")
    db.commit()
`

func snapshotUnderLoad(s *suite, t *testing.T) {
	box := s.session(t).withContextsFor("python")
	box.wantCell("n = 5", "")
	const stateOfStopped = `sed 's/.*) \(.\).*/\1/' /proc/$(cat stopped)/stat`
	box.OK(python(`import subprocess as s; print(s.Popen(["sleep", "600"], start_new_session=True, stdout=s.DEVNULL, stderr=s.DEVNULL).pid, file=open("stopped", "w"))`))
	box.Want(`kill -STOP $(cat stopped); until [ $(`+stateOfStopped+`) = T ]; do sleep 0.01; done`, "")
	writer := box.background(python(writeDatabase), client.Options{Background: true})
	box.awaitLog(writer, "writing")
	// Each of these processes starts the next and ends, so no list of them is ever complete.
	box.OK(client.Argv("python3", "-c", `
import os, signal
signal.signal(signal.SIGHUP, signal.SIG_IGN)
a, b = (os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) for name in ("a", "z"))
os.closerange(0, 3)
while not os.path.exists("enough") and os.fork() == 0:
    os.write(a, b"."); os.write(b, b".")`))

	snapshot := box.Snapshot()
	box.Want(`for f in z db; do was=$(sha256sum $f); while [ "$(sha256sum $f)" = "$was" ]; do sleep 0.01; done; done; touch enough; `+stateOfStopped, "T\n")
	must(t, writer.Cancel(t.Context()))
	box.wantCell("n", "<text/plain>5")

	got := s.fleet.From(t, "default", snapshot).OK(python(`
import os, sqlite3
db = sqlite3.connect("db")
print(*db.execute("pragma integrity_check"), *db.execute("select count(*), sum(n) from t"), os.path.getsize("a") - os.path.getsize("z") in (0, 1))`))
	if want := "('ok',) (200, 0) True\n"; got != want {
		t.Errorf("the fork's integrity, rows and whether two files are of one instant: got %q, want %q", got, want)
	}
}

func restoreOnce(s *suite, t *testing.T) {
	box := s.session(t)
	box.Want("echo old > f", "")
	snapshot := box.Snapshot()
	box.Want("echo new > f; touch extra ~/extra", "")
	restored := box.Do(client.Restore(snapshot), client.Options{})
	wantStatus(t, restored, wire.StatusCompleted)
	box.Want("cat f; ls; test ! -e ~/extra && echo after >> f", "old\nf\n")
	s.RemoveCompute(t, box)
	box.Want("cat f", "old\nafter\n")
	s.fleet.From(t, "default", restored.Snapshot.ID).Want("cat f extra ~/extra", "new\n")
}

func mountedSnapshot(s *suite, t *testing.T) {
	source := s.session(t)
	source.Want("echo data > f", "")
	mounts := []wire.Mount{{Snapshot: source.Snapshot(), Path: "/data"}}
	r := s.session(t).Do(client.Command("{ chmod 777 /data/f; echo x > /data/f; touch /data/g; } 2>/dev/null; cat /data/f; ls /data"), client.Options{Mounts: mounts})
	if !s.can.Mounts {
		wantRefusal(t, r, wire.CodeCapabilityUnsupported)
	} else if string(r.Stdout) != "data\nf\n" {
		t.Errorf("got %s\nwant the snapshot's workspace, unchanged", describe(r))
	}
}
