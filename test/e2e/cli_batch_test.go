package e2e

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// batch returns the results of some lines, by the number of the line. It requires the exit status that they call for.
func (s shell) batch(lines ...string) map[int]printedResult {
	s.t.Helper()
	outcome := s.feed(strings.Join(lines, "\n"), "batch")
	results, status := resultsByLine(s.t, outcome.Stdout), 0
	for _, r := range results {
		if r.Error.Code != "" {
			status = 125
		} else if r.Status == wire.StatusTimedOut {
			status = max(status, 124)
		}
	}
	outcome.WantStatus(status)
	return results
}

func resultsByLine(t *testing.T, stdout string) map[int]printedResult {
	t.Helper()
	results := map[int]printedResult{}
	for line := range strings.Lines(stdout) {
		r := parse[printedResult](t, line)
		if _, again := results[r.Line]; again {
			t.Errorf("line %d was answered twice", r.Line)
		}
		results[r.Line] = r
	}
	return results
}

func TestBatch(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {local: {package_installers: {node: [npm, install]}}, policy: {package_install: {ecosystems: [node]}}}}")

	subtest(t, f, "OffersEveryOperation", func(t *testing.T, sh shell) {
		dir := t.TempDir()
		steps := []struct{ line, stdout string }{
			{`{"id":"a","op":"run","command":"echo $K","timeout":"50s","env":{"K":"v"}}`, "v\n"},
			{`{"op":"run","argv":["cat"],"profile":"default","stdin":"in","retry_safe":true,"start_within":600}`, "in"},
			{`{"op":"code","language":"python","code":"print(input())","stdin_base64":"aW4="}`, "in\n"},
			{`{"op":"install","ecosystem":"node","packages":["@scope/name@^1"],"dry_run":true}`, ""},
			{`{"op":"mkdir","path":"d"}`, ""},
			{`{"op":"put","path":"d/f","content":"#!/bin/sh\necho ran","mode":"755"}`, ""},
			{`{"op":"mv","path":"d/f","to":"d/g"}`, ""},
			{`{"op":"run","command":"./g","cwd":"d"}`, "ran\n"},
			{fmt.Sprintf(`{"op":"get","path":"d/g","local":%q}`, dir), ""},
			{fmt.Sprintf(`{"op":"put","path":"h","local":%q}`, dir+"/g"), ""},
			{`{"op":"get","path":"h"}`, "#!/bin/sh\necho ran"},
			{`{"op":"rm","path":"d"}`, ""},
			{`{"op":"stat","path":"h"}`, ""},
			{`{"op":"ls"}`, ""},
			{`{"op":"destroy"}`, ""},
			{`{"op":"run","command":"ls"}`, ""},
		}
		var lines []string
		for _, step := range steps {
			lines = append(lines, step.line)
		}
		results := sh.batch(lines...)
		for i, step := range steps {
			if r := results[i+1]; r.Status != wire.StatusCompleted || r.ExitCode != 0 || r.Stdout != step.stdout {
				t.Errorf("%s\ngave %+v, want %q", step.line, r, step.stdout)
			}
		}
		wantEqual(t, "the first id", results[1].ID, "a")
		wantEqual(t, "the entries of stat and ls", []int{len(results[13].Entries), len(results[14].Entries)}, []int{1, 1})
	})
	subtest(t, f, "KeepsTheOrderOfEachSession", func(t *testing.T, sh shell) {
		var lines []string
		for i := range 120 {
			lines = append(lines, fmt.Sprintf(`{"op":"run","session":"order %d","command":"echo %d >> log; cat log"}`, i%3, i/3+1))
		}
		turns := map[string]int{}
		for line := range strings.Lines(sh.feed(strings.Join(lines, "\n"), "batch").WantStatus(0).Stdout) {
			r := parse[printedResult](t, line)
			turns[r.Session]++
			wantEqual(t, "the log of "+r.Session, r.Stdout, counted(turns[r.Session]))
		}
		wantEqual(t, "the results", turns, map[string]int{"order 0": 40, "order 1": 40, "order 2": 40})
	})
	subtest(t, f, "RunsSessionsSideBySideAndFlushesEachResult", func(t *testing.T, sh shell) {
		release := sh.hold()
		stdin, feed := newPipe(t)
		p := sh.start(stdin, nil, "batch")
		fmt.Fprintln(feed, `{"id":"held","op":"run","command":"true"}`)
		fmt.Fprintln(feed, `{"id":"beside","op":"run","command":"true","session":"beside"}`)
		p.Await(`"id":"beside"`)
		release()
		p.Await(`"id":"held"`)
		feed.Close()
		p.Wait().WantStatus(0)
	})
	subtest(t, f, "RefusesEachBadLineAndGoesOn", func(t *testing.T, sh shell) {
		bad := []string{
			`not json`, `[]`, `{}`, `{"op":"nope"}`, `{"op":"run"}`, `{"op":"run","command":"true"} trailing`, "{\"op\":\"run\",\"command\":\"\xff\"}",
			`{"op":"run","command":1}`, `{"op":"run","comand":"true"}`, `{"op":"run","Command":"true"}`, `{"op":"run","command":"a","command":"b"}`,
			`{"op":"run","command":"a","argv":["b"]}`, `{"op":"run","command":"true","timeout":"-1s"}`, `{"op":"run","command":"a\u0000b"}`,
			`{"op":"ls","code":"x"}`, `{"op":"put","path":"f"}`, `{"op":"put","path":"f","content":"","mode":"4755"}`,
		}
		results := sh.batch(append(bad, `{"op":"run","command":"exit 3"}`)...)
		for i, line := range bad {
			if r := results[i+1]; r.Status != wire.StatusRefused || r.Error.Code != wire.CodeInvalidRequest {
				t.Errorf("%s\ngave %+v, want invalid_request", line, r)
			}
		}
		wantContains(t, sh.batch(`{"op":"ls"}` + "\r" + `{"op":"ls"}`)[1].Error.Message, "carriage return")
		wantContains(t, sh.batch("{\x00}\x00")[1].Error.Message, "save the file as UTF-8")
		wantEqual(t, "the last line's exit code", results[len(bad)+1].ExitCode, 3)
	})
	subtest(t, f, "ReadsWhatWindowsWrites", func(t *testing.T, sh shell) {
		results := sh.batch("\ufeff"+`{"op":"run","command":"echo 1"}`+"\r", "\r", `{"op":"run","command":"echo 3"}`+"\r", "")
		wantEqual(t, "the results", []any{len(results), results[1].Stdout, results[3].Stdout}, []any{2, "1\n", "3\n"})
		wantEqual(t, "the results of no input", len(sh.batch()), 0)
	})
	subtest(t, f, "FlagsAreDefaultsButTheUserIsPinned", func(t *testing.T, sh shell) {
		results := sh.with("--user", "ann", "--timeout", "1").batch(
			`{"op":"run","command":"sleep 300"}`, `{"op":"run","command":"true","user":"bob"}`, `{"op":"run","command":"true","detach":true}`)
		wantEqual(t, "the statuses", []wire.Status{results[1].Status, results[2].Status, results[3].Status},
			[]wire.Status{wire.StatusTimedOut, wire.StatusRefused, wire.StatusPending})
	})
	if signal.Ignored(syscall.SIGHUP) { // under nohup, which submit would inherit unless we handle the signal
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	for name, ending := range map[string]os.Signal{"CtrlC": os.Interrupt, "AHangUp": syscall.SIGHUP} {
		subtest(t, f, name+"CancelsAllThatIsUnanswered", func(t *testing.T, sh shell) {
			stdin, feed := newPipe(t)
			p := sh.start(stdin, nil, "batch")
			fmt.Fprintln(feed, `{"op":"run","command":"sleep 300"}`)
			fmt.Fprint(feed, strings.Repeat(`{"op":"run","command":"touch ran"}`+"\n", 30))
			fmt.Fprintf(feed, `{"id":"last","op":"run","command":"true","session":"beside %s"}`+"\n", name)
			p.Await(`"id":"last"`)
			p.Signal(ending)
			results := resultsByLine(t, p.Wait().WantStatus(130).Stdout)
			for line := 1; line <= 31; line++ {
				wantEqual(t, fmt.Sprint("the status of line ", line), results[line].Status, wire.StatusCancelled)
			}
			sh.run("ls").Want(0, "")
		})
	}
	subtest(t, f, "ABrokenPipeCancelsTheRest", func(t *testing.T, sh shell) {
		r, w := newPipe(t)
		r.Close()
		lines := `{"op":"run","command":"true"}` + "\n" + `{"op":"run","command":"sleep 300"}`
		wantEqual(t, "stderr", sh.start(strings.NewReader(lines), w, "batch").Wait().WantStatus(141).Stderr, "")
		sh.run("echo free").Want(0, "free\n")
	})
}
