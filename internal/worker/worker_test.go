package worker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestPanicBecomesThatRequestsResult(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{})
	r.want(client.Command("panic"), client.Options{}, wire.StatusFailed, wire.CodeInternal)
	r.want(client.Command("next"), client.Options{}, wire.StatusCompleted, "")
	r.wantCalls("open", "run panic", "stop", "open", "run next")
}

func TestBackstopAnswersEvenIfTheCleanUpFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{stopErr: errors.New("the engine is down")})
	result := r.want(client.Command("hang"), client.Options{Timeout: 1}, wire.StatusTimedOut, "")
	if string(result.Stdout) != "out" {
		t.Errorf("stdout = %q, want the output so far", result.Stdout)
	}
	r.want(client.Command("next"), client.Options{}, wire.StatusCompleted, "")
	r.wantCalls("open", "run hang", "stop", "open", "run next")
	if got := strings.Count(r.log.String(), `"event":"cleanup_failed"`); got != 1 {
		t.Errorf("the log has %d warnings of the clean-up, want 1", got)
	}
}

func TestFailedCleanUpIsTriedAgain(t *testing.T) {
	t.Parallel()
	const sweepsOften = "  other: {type: puppet, destroy_after: 2s}\n"
	r := newRig(t, "    scope: per_call\n"+sweepsOften, &puppet{destroyErr: errors.New("the engine is down")})
	r.want(client.Command("a"), client.Options{}, wire.StatusCompleted, "")
	testfleet.Await(t, "a second destroy", func() bool { return strings.Count(strings.Join(r.puppet.called(), ","), "destroy") == 2 })
}

func TestStrictPackageRulesRefuseJobsThatCouldReachAnUnknownRegistry(t *testing.T) {
	t.Parallel()
	const policy = "    policy: {package_install: {deny: [evil]}, network_egress: allowlist, network_allow: [%s]}\n"
	open := newRig(t, fmt.Sprintf(policy, "registries, index.test"), &puppet{brokered: true})
	open.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	open.want(client.Mkdir("files-need-no-network"), client.Options{}, wire.StatusCompleted, "")
	open.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	newRig(t, fmt.Sprintf(policy, "registries"), &puppet{brokered: true}).want(client.Command("a"), client.Options{}, wire.StatusCompleted, "")
}

func TestBrokenConnectionCollectsTheSameJob(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{})
	if result := r.want(client.Command("hang up"), client.Options{}, wire.StatusCompleted, ""); string(result.Stdout) != "out" {
		t.Errorf("stdout = %q, want the replayed output once", result.Stdout)
	}
}

func TestLostSandboxRunsAJobAgainOnlyIfRetrySafe(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command   string
		retrySafe bool
		status    wire.Status
		code      wire.Code
		runs      int
	}{
		"unmarked":              {"crash", false, wire.StatusInterrupted, wire.CodeSessionUnavailable, 1},
		"retry-safe":            {"crash", true, wire.StatusCompleted, "", 2},
		"retry-safe, and fatal": {"always crash", true, wire.StatusInterrupted, wire.CodeSessionUnavailable, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "", &puppet{})
			r.want(client.Command(c.command), client.Options{RetrySafe: c.retrySafe}, c.status, c.code)
			if got := strings.Count(strings.Join(r.puppet.called(), ","), "run "); got != c.runs {
				t.Errorf("it ran %d times, want %d", got, c.runs)
			}
		})
	}
}

func TestUnavailableProviderRefusesAndRecovers(t *testing.T) {
	t.Parallel()
	r := newRig(t, "", &puppet{openErr: errors.New("the engine is down")})
	if result := r.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodeProviderUnavailable); !result.Error.Retryable {
		t.Error("the refusal is not retryable")
	}
	r.puppet.set(func() { r.puppet.openErr = nil })
	r.want(client.Command("b"), client.Options{}, wire.StatusCompleted, "")
}

func TestUsersRuleNarrowsOnTheWorkerBeforeAnyProviderCall(t *testing.T) {
	t.Parallel()
	r := newRig(t, "    policy: {package_install: {}}\n    puppet: {package_rules: {python: [pinned]}}\n", &puppet{})
	o := client.Options{Session: "a-private-name", ID: "once"}
	for range 2 {
		result := r.want(client.Install("", "six==1.0", "unpinned-thing"), o, wire.StatusRefused, wire.CodePermissionDenied)
		if m := result.Error.Message; !strings.Contains(m, "packages[1]") || !strings.Contains(m, "pinned") || strings.Contains(m, "unpinned-thing") {
			t.Errorf("message = %q, want the index and the rule, and not the spec", m)
		}
	}
	r.want(client.CheckInstall("", "six==1.0"), client.Options{Session: o.Session}, wire.StatusCompleted, "")
	r.wantCalls()
	if log := r.log.String(); strings.Count(log, `"event":"denied"`) != 1 || strings.Contains(log, "unpinned-thing") || strings.Contains(log, o.Session) {
		t.Errorf("want one denial, with no spec and no session name, in:\n%s", log)
	}
}

func TestStrictRefusesALimitThatTheProviderCannotEnforce(t *testing.T) {
	t.Parallel()
	strict := newRig(t, "    policy: {memory_mb: 64}\n", &puppet{})
	strict.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	strict.wantCalls()
	lax := newRig(t, "    policy: {memory_mb: 64, strict: false}\n", &puppet{})
	lax.want(client.Command("a"), client.Options{}, wire.StatusCompleted, "")
	if got := strings.Count(lax.log.String(), "cannot enforce memory_mb"); got != 1 {
		t.Errorf("the log has %d warnings of the limit, want 1", got)
	}
}

func TestNew_NamesTheLineOfWhatOnlyAWorkerCanCheck(t *testing.T) {
	t.Parallel()
	for profile, want := range map[string]string{
		"    puppet: {package_rules: {python: [nope]}}\n":                                                                  "package_rules",
		"    policy: {fs_allow_read: [.], credentials: [{host: a.test, header: X, value_file: token}]}\n":                  "move the secret",
		"    policy: {fs_allow_read: [.]}\n  cloud: {type: puppet, puppet: {api_key_file: key}}\ndefault_profile: cloud\n": "move the secret",
		"    puppet: {image: x}\n": "image",
	} {
		_, err := newWorker(t, profile, &puppet{}, "", t.TempDir(), zerolog.Nop())
		if err == nil || !strings.Contains(err.Error(), "config.yaml:4") || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%q) error = %v, want config.yaml:4 and %s", profile, err, want)
		}
	}
}

func TestRerunsOutputIsWholeAndSaidToBeOne(t *testing.T) {
	t.Parallel()
	var live lockedBuffer
	r := newRig(t, "", &puppet{beforeCrash: func() {
		testfleet.Await(t, "the first run's output", func() bool { return live.String() != "" })
	}})
	result := r.want(client.Command("crash"), client.Options{RetrySafe: true, Stdout: &live}, wire.StatusCompleted, "")
	if live.String() != "outout" || string(result.Stdout) != "out" || !slices.ContainsFunc(result.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeRanAgain }) {
		t.Errorf("got %q live, and %q with %v; want both runs live, the last in the result, and a notice", &live, result.Stdout, result.Notices)
	}
}

func TestRetryDoesNotHoldAPermitWhileItWaitsForASlot(t *testing.T) {
	t.Parallel()
	const untilBusySessionsGiveWay = 6 * time.Second
	r := newRig(t, "worker: {concurrency: 1, max_sandboxes: 1}\n", &puppet{beforeCrash: func() { time.Sleep(untilBusySessionsGiveWay) }})
	retried := r.send(client.Command("crash"), client.Options{Session: "a", RetrySafe: true})
	r.awaitCalls("run crash", 1)
	r.wait(r.send(client.Command("other"), client.Options{Session: "b"}))
	r.wait(retried)
}
