package session_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// These tests need no NATS and no sandbox. fleet_test.go stands in for the one, and machine_test.go for the other.

// A scenario is a request, and the one that must come before it.
type scenario struct {
	name    string // if the operation has several
	earlier *wire.ExecutionRequest
	subject wire.ExecutionRequest
	// unseen says that the machine has no run to count: the worker answers it alone.
	unseen bool
}

var (
	command      = &wire.ExecutionRequest{Op: wire.OpRun, Command: "true"}
	server       = &wire.ExecutionRequest{Op: wire.OpRun, Command: "serve", Background: true}
	terminal     = &wire.Terminal{Columns: 80, Rows: 24}
	forkTemplate = wire.ExecutionRequest{Op: wire.OpFork, Snapshot: template}
	hour         = wire.MillisOf(time.Hour)

	// setCredential gets its value when it is sealed, in simulated time.
	setCredential = wire.ExecutionRequest{Op: wire.OpCredential, Credential: "git", Lifetime: hour, Fingerprint: make([]byte, wire.FingerprintBytes)}
)

var scenarios = []scenario{
	{subject: *command},
	{name: "run in a warm sandbox", earlier: command, subject: *command},
	{name: "run in the background", subject: *server},
	{subject: wire.ExecutionRequest{Op: wire.OpCode, Language: "python", Code: "1"}},
	{subject: wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{"six"}}},
	{name: "dry run", subject: wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{"six"}, DryRun: true}, unseen: true},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpPut, Path: "a", File: &wire.Content{}}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpGet, Path: "a"}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpList, Path: "a"}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpStat, Path: "a"}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpMkdir, Path: "a"}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpMove, Path: "a", To: "b"}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpRemove, Path: "a"}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpEdit, Path: "a", Edit: &wire.Edit{Old: "a"}}},
	{subject: wire.ExecutionRequest{Op: wire.OpShell, Terminal: terminal, StreamInput: true}},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpForward, Port: 80, StreamInput: true}},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpSignal, Target: earlierID, Signal: "TERM"}},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpWrite, Target: earlierID, Input: []byte("a")}},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpResize, Target: earlierID, Terminal: terminal}},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpLogs, Target: earlierID}},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpJobs}, unseen: true},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpCancel, Target: earlierID}, unseen: true},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpPromote, Path: "a.wasm", Extension: "tool"}},
	{subject: wire.ExecutionRequest{Op: wire.OpInvoke, Extension: "tool", Input: []byte("{}")}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpKeep, Lifetime: hour}, unseen: true},
	{name: "create", subject: wire.ExecutionRequest{Op: wire.OpKeep, Lifetime: hour, Terms: &wire.Terms{}}, unseen: true},
	{name: "pause", earlier: server, subject: wire.ExecutionRequest{Op: wire.OpKeep, Pause: true}, unseen: true},
	{subject: setCredential, unseen: true},
	{name: "credential beside a job", earlier: server, subject: setCredential, unseen: true},
	{name: "remove a credential", earlier: &setCredential, subject: removeCredential, unseen: true},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpDestroy}},
	{earlier: command, subject: wire.ExecutionRequest{Op: wire.OpSnapshot}, unseen: true},
	{subject: forkTemplate, unseen: true},
	{name: "run in a fork", earlier: &forkTemplate, subject: *command},
	{earlier: server, subject: wire.ExecutionRequest{Op: wire.OpRestore, Snapshot: template}, unseen: true},
	{subject: wire.ExecutionRequest{Op: wire.OpRemoveSnapshot, Snapshot: template}, unseen: true},
	{subject: wire.ExecutionRequest{Op: wire.OpExport, Snapshot: template}, unseen: true},
	{subject: importOfAnEmptyImage(), unseen: true},
}

// atEachStep runs a trial with its fault at the first step, then at the second, and so on until the worker has none left.
func atEachStep(t *testing.T, tr trial, visit func(trial, outcome)) {
	t.Helper()
	for tr.step = 1; ; tr.step++ {
		seen := tr.run(t)
		visit(tr, seen)
		if !seen.struck {
			return
		}
	}
}

func TestClaimLoop_GivesOneResultAndAtMostOneRun(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios {
		t.Run(cmp.Or(s.name, string(s.subject.Op)), func(t *testing.T) {
			t.Parallel()
			trials := 0
			for _, guest := range []bool{true, false} {
				if !guest && s.unseen && s.earlier != server { // no job is left for a guest to hold
					continue
				}
				for _, f := range []fault{crash, crashWithSandbox, lostLease} {
					atEachStep(t, trial{scenario: s, guest: guest, fault: f}, func(tr trial, seen outcome) {
						trials++
						for _, found := range seen.faults {
							t.Errorf("%v: %s", tr, found)
						}
						wantTruthfulResult(t, tr, seen)
					})
				}
			}
			t.Logf("%d trials", trials)
		})
	}
}

func wantTruthfulResult(t *testing.T, tr trial, seen outcome) {
	t.Helper()
	status := seen.result.Status
	// A guest holds the outcome of what it was asked to do, so that the loss of a worker alone loses nothing.
	collected := tr.guest && tr.fault != crashWithSandbox && tr.subject.Op != wire.OpInvoke
	switch {
	case status != wire.StatusCompleted && (!seen.struck || collected):
		t.Errorf("%v: got %s with %v, want completed", tr, status, seen.result.Error)
	case status == wire.StatusCompleted && seen.runs == 0 && !tr.unseen:
		t.Errorf("%v: it is said to be completed, and never ran", tr)
	case status == wire.StatusRefused && seen.runs > 0:
		t.Errorf("%v: it is said to be refused with %v, and ran", tr, seen.result.Error)
	}
}

func TestClaimLoop_AuditsAResultThatItStoredUnawares(t *testing.T) {
	t.Parallel()
	seen := trial{scenario: scenario{subject: *command}, guest: true, fault: staleRead}.run(t)
	if !strings.Contains(seen.audited, `"id":"`+subjectID+`"`) || seen.faults != nil {
		t.Errorf("the audit has %q, and the faults are %q", seen.audited, seen.faults)
	}
}

func TestClaimLoop_HasAScenarioForEachOperation(t *testing.T) {
	t.Parallel()
	for _, op := range wire.Ops() {
		if !op.IsQuery() && !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.subject.Op == op }) {
			t.Errorf("%s has no scenario", op)
		}
	}
}

func TestClaimLoop_FailsWithoutEitherSafeguard(t *testing.T) {
	t.Parallel()
	for want, broken := range map[string]trial{
		"ran 2 times":       {without: theClaim, fault: crash},
		"had been replaced": {without: theLeaseCheck, fault: lostLease},
	} {
		broken.scenario = scenario{earlier: command, subject: *command}
		var found []string
		atEachStep(t, broken, func(_ trial, seen outcome) { found = append(found, seen.faults...) })
		if !slices.ContainsFunc(found, func(f string) bool { return strings.Contains(f, want) && strings.Contains(f, subjectID) }) {
			t.Errorf("without %s the trials found %q, want that the subject %s", broken.without, found, want)
		}
	}
}
