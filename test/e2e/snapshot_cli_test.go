package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A printedSnapshot is a snapshot as a script reads it.
type printedSnapshot struct {
	ID, Name, Session string
	Shared            bool
	Created, Expires  time.Time
}

// snapshot runs a subcommand of submit snapshot.
func (s shell) snapshot(subcommand string, args ...string) providertest.Outcome {
	s.t.Helper()
	return s.fleet.Submit(s.t, slices.Concat([]string{"snapshot", subcommand}, s.flags, args)...)
}

// printedID requires that a command succeeded, and printed only a snapshot's id.
func printedID(t *testing.T, o providertest.Outcome) string {
	t.Helper()
	id := strings.TrimSuffix(o.WantStatus(0).Stdout, "\n")
	if !wire.IsSnapshotID(id) {
		t.Fatalf("got %v, want a snapshot's id", o)
	}
	return id
}

// busyDatabase moves money between accounts for ever. With so small a cache, each transaction writes pages before it commits.
const busyDatabase = `import os, sqlite3, time
db = sqlite3.connect("bank.db", isolation_level=None)
db.executescript("""pragma journal_mode=%s; pragma synchronous=off; pragma cache_size=2;
create table account(id integer primary key, balance, note); create index by_note on account(note);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 200) insert into account select i, 0, randomblob(400) from n""")
while True:
    db.executescript("begin; update account set balance = balance + 1 - id %% 2 * 2, note = randomblob(400); commit")
    open("written", "w").close()
`

const checkDatabase = `import sqlite3
db = sqlite3.connect("bank.db")
print(*db.execute("pragma integrity_check").fetchone(), *db.execute("select count(*), sum(balance), count(distinct abs(balance)) from account").fetchone())
`

func TestSnapshot(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	// Each subtest has a user, and so snapshots and sessions, of its own.
	asUser := func(name string, test func(t *testing.T, user shell, in func(session string) shell)) {
		subtest(t, f, name, func(t *testing.T, _ shell) {
			user := shell{t, f, []string{"--user", name}}
			test(t, user, func(session string) shell { return user.with("--session", session) })
		})
	}
	list := func(user shell) []printedSnapshot {
		return parse[[]printedSnapshot](user.t, user.snapshot("list", "--json").WantStatus(0).Stdout)
	}

	asUser("IsListedUntilItIsRemoved", func(t *testing.T, user shell, in func(string) shell) {
		user.snapshot("list", "--json").Want(0, "[]\n")
		in("s").run("echo one > f; echo two > ~/g").WantStatus(0)
		id := printedID(t, in("s").snapshot("create", "--name", "ready"))
		kept := parse[struct{ Snapshot printedSnapshot }](t, in("s").snapshot("create", "--keep", "30d", "--json").WantStatus(0).Stdout).Snapshot
		wantEqual(t, "how long it is kept", kept.Expires.Sub(kept.Created).Round(time.Hour), 30*24*time.Hour)
		listed := list(user)
		if len(listed) != 2 || listed[0].ID != id || listed[0].Name != "ready" || listed[0].Session != "s" || !listed[0].Expires.IsZero() || listed[1].ID != kept.ID {
			t.Fatalf("the list = %+v, want %s for good and then %s", listed, id, kept.ID)
		}
		user.snapshot("list").WantInStdout(id, "ready", "never")

		in("used").with("--from", "ready").run("cat f ~/g").Want(0, "one\ntwo\n")
		in("used").with("--from", id).run("true").WantStatus(0)
		in("used").with("--from", kept.ID).wantRefusal(wire.CodeInvalidRequest, "run", "--", "true")
		in("moved").with("--from", "ready").submit("mv", "f", "h").WantStatus(0)
		user.submit("sessions").WantInStdout("FROM", id)
		user.submit("sessions", "--json").WantInStdout(`"from":"` + id + `"`)

		user.snapshot("rm", "ready").Want(0, "")
		wantEqual(t, "the snapshots left", len(list(user)), 1)
		user.snapshot("rm", id).WantStatus(125).WantInStderr("not_found")
		in("late").with("--from", id).wantRefusal(wire.CodeNotFound, "run", "--", "true")
		in("used").run("cat f").Want(0, "one\n")
	})

	asUser("PruneTakesOnlyWhatHasNoNameAndNoExpiry", func(t *testing.T, user shell, in func(string) shell) {
		s := in("s")
		s.run("echo one > f").WantStatus(0)
		superseded := printedID(t, s.snapshot("create", "--name", "ready"))
		printedID(t, s.snapshot("create", "--name", "ready"))
		kept, forked := printedID(t, s.snapshot("create", "--keep", "1d")), printedID(t, user.submit("fork", "s", "a"))
		user.snapshot("prune").Want(0, superseded+"\n"+forked+"\n")
		in("a").run("cat f").Want(0, "one\n")
		user.snapshot("prune", "--json").Want(0, "[]\n")
		wantEqual(t, "the snapshots left", len(list(user)), 2)
		user.snapshot("rm", "ready", "misspelt", kept).Want(125, "").WantInStderr("misspelt")
		wantEqual(t, "the snapshots after rm", len(list(user)), 0)
	})

	asUser("ForksSeeNoWriteOfAnother", func(t *testing.T, user shell, in func(string) shell) {
		in("s").run("echo base > log; touch gone").WantStatus(0)
		id := printedID(t, user.submit("fork", "s", "a", "b", "--id", "once"))
		for _, session := range []string{"s", "a"} {
			in(session).run("echo " + session + " >> log; rm gone; touch " + session).WantStatus(0)
		}
		user.submit("fork", "s", "a", "b", "c", "--id", "once").Want(0, id+"\n")
		for session, want := range map[string]string{"s": "base s log s", "a": "base a a log", "b": "base gone log", "c": "base gone log"} {
			in(session).run("echo $(cat log; ls)").Want(0, want+"\n")
		}
		wantEqual(t, "the snapshots of a fork and its retry", len(list(user)), 1)
	})

	asUser("AForkSaysWhichSessionsItMade", func(t *testing.T, user shell, in func(string) shell) {
		in("s").run("echo s > f").WantStatus(0)
		in("taken").run("echo mine > f").WantStatus(0)
		for _, names := range [][]string{{"a", "a"}, {"s"}, {"a", ""}} {
			user.wantRefusal(wire.CodeInvalidRequest, "fork", append([]string{"s"}, names...)...)
		}
		user.wantRefusal(wire.CodeNotFound, "fork", "misspelt", "a")
		wantEqual(t, "the snapshots of refused forks", len(list(user)), 0)
		user.submit("fork", "s", "a", "taken").WantStatus(125).WantInStderr(`: ["a"]; not made: ["taken"]`)
		forks := parse[struct{ Forks []printedResult }](t, user.submit("fork", "--json", "s", "taken", "b").WantStatus(125).Stdout).Forks
		wantEqual(t, "the forks", fmt.Sprint(forks[0].Session, " ", forks[0].Status, " ", forks[1].Session, " ", forks[1].Status), "taken refused b completed")
		in("taken").run("cat f").Want(0, "mine\n")
		in("a").run("cat f").Want(0, "s\n")
	})

	asUser("ARestoreKeepsWhatItReplaces", func(t *testing.T, _ shell, in func(string) shell) {
		s := in("s")
		s.run("echo good > f").WantStatus(0)
		s.snapshot("create", "--name", "good").WantStatus(0)
		s.run("echo bad > f; touch new").WantStatus(0)
		s.wantRefusal(wire.CodeNotFound, "restore", "misspelt")
		replaced := printedID(t, s.submit("restore", "good"))
		s.run("cat f; ls").Want(0, "good\nf\n")
		printedID(t, s.submit("restore", replaced))
		s.run("cat f; ls").Want(0, "bad\nf\nnew\n")
	})

	asUser("AMountIsReadOnlyAndIsNoPartOfASnapshot", func(_ *testing.T, user shell, in func(string) shell) {
		in("loader").run("echo rows > set.csv; touch ~/private").WantStatus(0)
		in("loader").snapshot("create", "--name", "corpus").WantStatus(0)
		in("a").with("--mount", "corpus:/data/").run("ls -A /data; cat /data/set.csv").Want(0, "set.csv\nrows\n")
		in("a").run("echo more >> /data/set.csv || rm /data/set.csv || cat /data/set.csv").Want(0, "rows\n")
		user.submit("fork", "a", "b", "--mount", "corpus:/set").WantStatus(0)
		in("b").run("cat /set/set.csv; ls").Want(0, "rows\n")
		for _, bad := range []string{"corpus", "corpus:data", ":/data", "corpus:/", "corpus:/workspace/data", "corpus:/data/../etc"} {
			in("c").with("--mount", bad).wantRefusal(wire.CodeInvalidRequest, "run", "--", "true")
		}
	})

	asUser("TravelsAsAFileOrThroughAPipe", func(t *testing.T, user shell, in func(string) shell) {
		sum := in("s").run("head -c 600000 /dev/urandom > f; cksum f").WantStatus(0).Stdout
		id := printedID(t, in("s").snapshot("create"))
		dir := t.TempDir()
		tar := writeFile(t, dir, "s.tar", "older")
		user.snapshot("export", "misspelt", tar).WantStatus(125).WantInStderr("not_found")
		user.snapshot("export", id, dir).WantStatus(125).WantInStderr("is a folder")
		left, err := os.ReadDir(dir)
		check(t, err)
		wantEqual(t, "what failed exports leave", fmt.Sprint(len(left), readFile(t, tar)), "1older")

		user.snapshot("export", id, tar).Want(0, "")
		piped := user.snapshot("export", id, "-").WantStatus(0).Stdout
		wantEqual(t, "whether stdout got the file's bytes", piped == readFile(t, tar), true)
		fromPipe := f.Command("submit", append([]string{"snapshot", "import", "-"}, user.flags...)...)
		fromPipe.Stdin = strings.NewReader(piped)
		in("a").with("--from", printedID(t, providertest.Start(t, fromPipe).Wait())).run("cksum f").Want(0, sum)
		printedID(t, user.snapshot("import", tar, "--name", "carried"))
		in("b").with("--from", "carried").run("cksum f").Want(0, sum)

		middle := len(piped) / 2
		for name, bad := range map[string]string{"empty": "", "text": "no tar", "short": piped[:middle], "altered": piped[:middle] + "altered!" + piped[middle+8:]} {
			user.snapshot("import", writeFile(t, dir, name, bad)).Want(125, "").WantInStderr("invalid_request")
		}
		user.snapshot("import", filepath.Join(dir, "absent")).Want(125, "").WantInStderr("not_found")
		wantEqual(t, "the snapshots after the bad imports", len(list(user)), 3)
	})

	asUser("BatchLinesKeepTheirOrderWhereTheyMeet", func(t *testing.T, user shell, _ func(string) shell) {
		tar := filepath.Join(t.TempDir(), "s.tar")
		lines := [][2]string{
			{`"op":"run","session":"s","command":"echo one > f"`, ""},
			{`"op":"snapshot","session":"s","name":"first","keep":"1d"`, ""},
			{`"op":"run","session":"a","from":"first","mounts":["first:/data"],"command":"cat f /data/f; echo two > f"`, "one\none\n"},
			{`"op":"fork","session":"a","into":["b"]`, ""},
			{`"op":"run","session":"b","command":"cat f"`, "two\n"},
			{`"op":"restore","session":"b","snapshot":"first"`, ""},
			{`"op":"run","session":"b","command":"cat f"`, "one\n"},
			{fmt.Sprintf(`"op":"export","snapshot":"first","local":%q`, tar), ""},
			{fmt.Sprintf(`"op":"import","name":"second","local":%q`, tar), ""},
			{`"op":"snapshot_rm","session":"x","snapshot":"first"`, ""},
			{`"op":"get","session":"c","from":"second","path":"f"`, "one\n"},
			{`"op":"run","session":"d","from":"first","command":"true"`, "not_found"},
			{`"op":"run","session":"d","command":"true"`, "not_found"},
			{`"op":"fork","session":"misspelt","into":["e"]`, "not_found"},
			{`"op":"run","session":"e","command":"true"`, "not_found"},
			{`"op":"snapshots","session":"y"`, "3 snapshots"},
		}
		var input strings.Builder
		for _, l := range lines {
			input.WriteString("{" + l[0] + "}\n")
		}
		output := user.feed(input.String(), "batch").WantStatus(125).Stdout
		wantEqual(t, "the answers", strings.Count(output, "\n"), len(lines))
		for text := range strings.Lines(output) {
			r := parse[struct {
				printedResult
				Snapshots []printedSnapshot
			}](t, text)
			got := r.Stdout + string(r.Error.Code)
			if r.Snapshots != nil {
				got = fmt.Sprint(len(r.Snapshots), " snapshots")
			}
			wantEqual(t, text, got, lines[r.Line-1][1])
		}
	})

	for _, journal := range []string{"delete", "wal"} {
		asUser("ABusyDatabaseIsWholeInEachFork-"+journal, func(_ *testing.T, user shell, in func(string) shell) {
			s := in("s")
			s.submit("code", "--context", "c", "answer = 42").WantStatus(0)
			writer := strings.TrimSpace(s.submit("code", "--background", fmt.Sprintf(busyDatabase, journal)).WantStatus(0).Stdout)
			const awaitCommit = "rm -f written; until test -e written; do sleep 0.01; done"
			forks := []string{"a", "b", "c"}
			for _, fork := range forks {
				s.run(awaitCommit).WantStatus(0)
				user.submit("fork", "s", fork).WantStatus(0)
			}
			s.run(awaitCommit).WantStatus(0)
			s.submit("code", "--context", "c", "answer").Want(0, "42\n")
			user.submit("cancel", writer).WantInStderr("cancelled")
			for _, fork := range forks {
				in(fork).submit("code", checkDatabase).Want(0, "ok 200 0 1\n")
			}
			in("a").submit("jobs", "--json").Want(0, "[]\n")
			in("a").submit("code", "--context", "c", "'answer' in globals()").Want(0, "False\n")
		})
	}
}
