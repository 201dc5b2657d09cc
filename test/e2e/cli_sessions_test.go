package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const threeScopes = `
default_profile: session
profiles:
  session: {scope: per_session}
  call: {scope: per_call, policy: {timeout: 30, languages: [python]}}
  runtime: {scope: per_runtime}
`

// sessionsOf lists sessions as profile/session/state.
func sessionsOf(t *testing.T, f *providertest.Fleet, flags ...string) []string {
	t.Helper()
	var list []string
	stdout := f.Submit(t, append([]string{"sessions", "--json"}, flags...)...).WantStatus(0).Stdout
	for _, s := range parse[[]struct{ Profile, Session, State string }](t, stdout) {
		list = append(list, s.Profile+"/"+s.Session+"/"+s.State)
	}
	return list
}

func TestScopes(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, threeScopes)

	for profile, want := range map[string]struct{ sameSession, otherSession string }{
		"call": {"", ""}, "session": {"f\n", ""}, "runtime": {"f\n", "f\n"},
	} {
		subtest(t, f, "Per_"+profile, func(t *testing.T, sh shell) {
			sh = sh.with("--profile", profile)
			sh.run("touch f").WantStatus(0)
			sh.run("ls").Want(0, want.sameSession)
			sh.with("--session", t.Name()+" other").run("ls").Want(0, want.otherSession)
			sh.with("--user", "someone").run("ls").Want(0, "")
		})
	}
	subtest(t, f, "AUserSeesNoOtherUsersFilesSessionsOrTasks", func(t *testing.T, sh shell) {
		ann, bob := sh.with("--user", "ann"), sh.with("--user", "bob")
		task := ann.with("--group", "a", "--group", "b").detach("touch f")
		ann.run("ls").Want(0, "f\n")
		wantEqual(t, "ann's sessions", sessionsOf(t, f, "--user", "ann"), []string{"session/" + t.Name() + "/awake"})
		wantEqual(t, "bob's sessions", sessionsOf(t, f, "--user", "bob"), nil)
		bob.wantRefusal(wire.CodeNotFound, "result", task)
		bob.wantRefusal(wire.CodeNotFound, "cancel", task)
		f.Submit(t, "destroy", "--user", "bob", t.Name()).WantStatus(125)
		bob.run("ls").Want(0, "")
		ann.submit("result", task).WantStatus(0)
		ann.run("ls").Want(0, "f\n")
	})
	subtest(t, f, "AnyTextNamesASession", func(_ *testing.T, sh shell) {
		for _, name := range []string{"a", "A", "a ", "../a", "a.b", "*", ">", "a\nb", "-a", "会话"} {
			sh.with("--session="+name).run("ls; touch f").Want(0, "")
		}
	})
}

func TestPerCall_LeavesNoSandboxBehind(t *testing.T) {
	t.Parallel()
	f := newFleet(t, threeScopes)
	f.Submit(t, "run", "--profile", "call", "touch f; sleep 300 &").WantStatus(0)
	providertest.Eventually(t, "the sandbox to go", func() bool {
		volumes, err := os.ReadDir(filepath.Join(f.Home, "fleet", "node", "local", "volumes"))
		check(t, err)
		return len(volumes) == 0 && len(sessionsOf(t, f)) == 0
	})
}

func TestSessions_AreListedUntilDestroyed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, threeScopes)
	f.Submit(t, "sessions", "--json").Want(0, "[]\n")
	f.Submit(t, "run", "touch f ~/f").WantStatus(0)
	f.Submit(t, "run", "--profile", "runtime", "true").WantStatus(0)
	f.Worker(t, "stop").WantStatus(0)
	f.Submit(t, "run", "--session", "b", "true").WantStatus(0)

	wantEqual(t, "the sessions", sessionsOf(t, f), []string{"runtime//stopped", "session/b/awake", "session/default/stopped"})
	wantEqual(t, "one profile's sessions", sessionsOf(t, f, "--profile", "runtime"), []string{"runtime//stopped"})
	f.Submit(t, "sessions").WantStatus(0).WantInStdout("SESSION", "(per_runtime)", "default", "awake")

	f.Submit(t, "destroy", "default").Want(0, "")
	f.Submit(t, "destroy", "--force", "b").Want(0, "")
	f.Submit(t, "destroy", "--profile", "runtime", "any").Want(0, "")
	wantEqual(t, "the sessions", sessionsOf(t, f), nil)
	shell{t: t, fleet: f}.wantRefusal(wire.CodeNotFound, "destroy", "default")
	f.Submit(t, "run", "ls . ~").Want(0, ".:\n\n/home/agent:\n")
}

func TestDestroy_KeepsResultsUnlessItPurges(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "")
	sh := shell{t, f, []string{"--id", "once"}}
	task := sh.detach("echo first")
	f.Submit(t, "destroy", "default").WantStatus(0)
	f.Submit(t, "result", task).Want(0, "first\n")

	f.Submit(t, "destroy", "--purge", "default").WantStatus(0)
	f.Submit(t, "result", "--wait", task).Want(125, "").WantInStderr("not_found")
	sh.run("echo second").Want(0, "second\n")
}

func TestProfiles_SayWhatIsPermittedAndPossible(t *testing.T) {
	t.Parallel()
	f := newFleet(t, threeScopes)
	f.Submit(t, "profiles").WantStatus(0).WantInStdout("PROFILE", "session *", "per_runtime", "namespaces", "network_egress=deny")
	type profile struct {
		Name, Scope, Timeout  string
		Default               bool
		Languages, Ecosystems []string
	}
	profiles := parse[[]profile](t, f.Submit(t, "profiles", "--json").WantStatus(0).Stdout)
	wantEqual(t, "the first profile", profiles[0], profile{"call", "per_call", "30s", false, []string{"python"}, []string{}})
	wantEqual(t, "the last profile is the default", profiles[2].Default, true)
}

func TestABurstAboveCapacity_AllCompletes(t *testing.T) {
	t.Parallel()
	sh := newShell(t, newFleet(t, "worker: {concurrency: 2, max_sandboxes: 3}"))
	const sessions = 40
	var write, read []string
	for i := range sessions {
		write = append(write, fmt.Sprintf(`{"op":"run","session":"s%d","command":"echo %[1]d > f; date +%%s%%N; sleep 0.05; date +%%s%%N"}`, i))
		read = append(read, fmt.Sprintf(`{"op":"run","session":"s%d","command":"cat f"}`, i))
	}

	results := sh.batch(write...)
	var spans [sessions]struct{ from, to int64 }
	for i := range spans {
		if _, err := fmt.Sscan(results[i+1].Stdout, &spans[i].from, &spans[i].to); err != nil {
			t.Fatalf("line %d gave %+v", i+1, results[i+1])
		}
	}
	for _, span := range spans {
		running := 0
		for _, other := range spans {
			if other.from <= span.from && span.from < other.to {
				running++
			}
		}
		if running > 2 {
			t.Fatalf("%d jobs ran at once, want at most 2", running)
		}
	}

	results = sh.batch(read...)
	for i := range sessions {
		wantEqual(t, "the file of a session that was stopped to make room", results[i+1].Stdout, fmt.Sprintln(i))
	}
	if awake := recordedGuests(t, sh.fleet, "local"); len(awake) > 3 {
		t.Errorf("%d sandboxes are awake, want at most 3", len(awake))
	}
}
