package e2e

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const repeatedKey = `"repeated":true`

func TestRetry(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "")
	const pay = "echo paid >> ledger; cat ledger"

	subtest(t, f, "WithOtherTimeLimitsGetsTheFirstResult", func(t *testing.T, sh shell) {
		once := sh.with("--id", "pay")
		first := once.submit("run", "--json", "--timeout", "30s", "--env", "A=1", "--env", "B=2", pay).WantStatus(0).Stdout
		if strings.Contains(first, repeatedKey) {
			t.Errorf("the first result is marked as repeated: %s", first)
		}
		for _, flags := range [][]string{{"--timeout", "30s"}, {"--timeout", "29s"}, {"--timeout", "28.731s"}, {}, {"--retry-safe"}, {"--start-within", "1m"}} {
			retry := once.with("--env", "B=2", "--env", "A=1").with(flags...)
			retry.run(pay).Want(0, "paid\n").WantInStderr("repeated")
			again := retry.with("--json").run(pay).WantStatus(0).WantInStdout(repeatedKey).Stdout
			wantEqual(t, "the result", parse[printedResult](t, again), parse[printedResult](t, first))
			sh.submit("result", retry.detach(pay)).Want(0, "paid\n")
		}
		sh.feed(`{"id":"pay","op":"run","command":"`+pay+`","env":{"B":"2","A":"1"},"timeout":5}`, "batch").WantStatus(0).WantInStdout(`"stdout":"paid\n"`, repeatedKey)
		sh.run("cat ledger").Want(0, "paid\n")
	})
	subtest(t, f, "JoinsAFirstThatWaits", func(_ *testing.T, sh shell) {
		release, once := sh.hold(), sh.with("--id", "pay")
		first := once.with("--timeout", "30s").detach(pay)
		second := once.with("--timeout", "29s").detach(pay)
		third := once.start(nil, nil, "run", "--timeout", "28s", pay)
		sh.submit("result", second).WantStatus(123)
		sh.submit("logs", second).Want(0, "")
		release()
		third.Wait().Want(0, "paid\n").WantInStderr("repeated")
		sh.submit("result", second).Want(0, "paid\n").WantInStderr("repeated")
		sh.submit("result", first).Want(0, "paid\n")
	})
	subtest(t, f, "FollowsAndControlsAFirstThatRuns", func(_ *testing.T, sh shell) {
		const command = "echo started; read -r line; echo $line; sleep 300"
		once := sh.with("--id", "serve")
		first := once.with("--timeout", "300s").background(command)
		second := once.with("--timeout", "299s").background(command)
		follower := sh.start(nil, nil, "logs", "--follow", second)
		follower.Await("started")
		sh.submit("input", second, "heard").WantStatus(0)
		follower.Await("heard")
		sh.submit("cancel", second).WantStatus(0)
		sh.submit("result", first).Want(130, "started\nheard\n")
	})
	subtest(t, f, "CancelsAFirstThatWaits", func(_ *testing.T, sh shell) {
		defer sh.hold()()
		once := sh.with("--id", "pay")
		first := once.with("--timeout", "30s").detach(pay)
		sh.submit("cancel", once.with("--timeout", "29s").detach(pay)).WantStatus(0)
		sh.submit("result", first).WantStatus(130)
	})
	subtest(t, f, "OfAPutIgnoresTheFilesTime", func(t *testing.T, sh shell) {
		once, file := sh.with("--id", "put"), writeFile(t, t.TempDir(), "f", "same")
		once.submit("put", file, "f").WantStatus(0)
		check(t, os.Chtimes(file, time.Time{}, time.Now().Add(time.Hour)))
		once.submit("put", file, "f").WantStatus(0).WantInStderr("repeated")
		check(t, os.WriteFile(file, []byte("else"), 0o644))
		once.wantRefusal(wire.CodeIDConflict, "put", file, "f")
	})
	subtest(t, f, "OfOtherWorkNamesTheFirstTask", func(t *testing.T, sh shell) {
		once := sh.with("--id", "pay", "--timeout", "300s")
		first := once.detach("echo started; sleep 300")
		sh.start(nil, nil, "result", "--follow", first).Await("started")
		for range 2 { // while the first runs, and once it has ended
			message := once.wantRefusal(wire.CodeIDConflict, "run", pay)
			wantContains(t, message, "may have run", first)
			if regexp.MustCompile(`new id|nothing ran`).MatchString(message) {
				t.Errorf("%q invites a second run", message)
			}
			sh.submit("cancel", first).WantStatus(0)
		}
	})
}

func TestRetry_InGoFollowsTheFirstJob(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada := rawConnect(t, fleet, fleet.Agent("ada"))
	action := client.Command("echo once >> tally; cat tally")
	first := ada.wantResult(ada.start(action, client.Options{ID: "pay", Timeout: time.Minute}), wire.StatusCompleted, "")

	var seen bytes.Buffer
	o := client.Options{ID: "pay", Policy: &wire.Policy{Timeout: 1234}, RetrySafe: true, Stdout: &seen}
	again := ada.wantResult(ada.start(action, o), wire.StatusCompleted, "")
	wantEqual(t, "the output and task", []string{seen.String(), again.Task}, []string{"once\n", first.Task})
	wantContains(t, string(rawJSON(again)), repeatedKey)

	o.Policy.Languages = &[]string{"bash"}
	ada.wantResult(ada.start(action, o), wire.StatusRefused, wire.CodeIDConflict)
}
