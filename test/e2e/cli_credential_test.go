package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// serveKeyReversed answers with the request's X-Key backwards, which no mask finds, or with "none".
func serveKeyReversed(t *testing.T, ca *testregistry.CA) *testregistry.Server {
	t.Helper()
	return ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, reversed(cmp.Or(r.Header.Get("X-Key"), "none")))
	}))
}

func setCredential(s shell, value string, args ...string) providertest.Outcome {
	s.t.Helper()
	flags := s.flags
	s.flags = nil
	return s.feed(value, "credential", append(append([]string{"set"}, flags...), args...)...)
}

func removeCredential(s shell) {
	s.t.Helper()
	s.fleet.Submit(s.t, append([]string{"credential", "rm", "api"}, s.flags...)...).Want(0, "")
}

func TestCredential(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	origin := serveKeyReversed(t, ca)
	f := newFleet(t, fmt.Sprintf(`egress: {ca_file: %q}
profiles:
  default:
    policy: &policy
      network_egress: allowlist
      network_allow: [%[2]q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{name: api, host: %[2]q, header: X-Key, from: session}]
  napping: {idle_timeout: 1ms, policy: *policy}
  pooled: {warm_pool: 1, policy: *policy}
  unbrokered: {type: subprocess, policy: {strict: false, network_egress: allow, credentials: [{name: api, host: %[2]q, header: X-Key, from: session}]}}
  shared: {scope: per_runtime}
`, ca.File(), origin.Host))
	// One connection serves all of a context's requests.
	connect := fmt.Sprintf(`import http.client, os, time
c = http.client.HTTPSConnection(os.environ["HTTPS_PROXY"][7:]); c.set_tunnel(%q); c.connect(); c.auto_open = 0
def key():
    c.request("GET", "/", headers={"X-Key": "the-sandbox's-own"})
    return c.getresponse().read().decode()[::-1]
`, origin.Host)
	show := connect + "print(key())"
	const one, two = "first-0123456789abcdef", "second-0123456789abcdef"

	subtest(t, f, "the profiles name those that a session can set", func(t *testing.T, _ shell) {
		f.Submit(t, "profiles").WantInStdout("CREDENTIALS", " api ")
		names := map[string][]string{}
		for _, p := range parse[[]struct {
			Name        string
			Credentials []string
		}](t, f.Submit(t, "profiles", "--json").WantStatus(0).Stdout) {
			names[p.Name] = p.Credentials
		}
		wantEqual(t, "the names", names, map[string][]string{"default": {"api"}, "napping": {"api"}, "pooled": {"api"}, "unbrokered": {}, "shared": {}})
	})

	subtest(t, f, "it begins and ends on a connection that is open", func(t *testing.T, s shell) {
		cell := func(code string) providertest.Outcome { return s.submit("code", "--context", "c", code) }
		cell(show).Want(0, "none\n").WantInStderr(`"api" is not set`)
		setCredential(s, one, "api").Want(0, "")
		if got := cell("print(key())").Want(0, one+"\n"); got.Stderr != "" {
			t.Errorf("with the credential set, the job was told %q", got.Stderr)
		}
		removeCredential(s)
		removeCredential(s)
		cell("print(key())").Want(0, "none\n")
		setCredential(s, two, "api", "--for", "5s").Want(0, "")
		cell("while key() != 'none': time.sleep(0.1)").WantStatus(0).WantInStderr("end of its time")
	})

	subtest(t, f, "a job that has the turn and one in the background get a new value", func(t *testing.T, s shell) {
		setCredential(s, one, "api").WantStatus(0)
		await := connect + fmt.Sprintf("print(key(), flush=True)\nwhile key() != %q: time.sleep(0.1)", two)
		background := strings.TrimSpace(s.submit("code", "--background", await).WantStatus(0).Stdout)
		job := s.start(nil, nil, "code", await)
		job.Await(one)
		setCredential(s, two, "api").WantStatus(0)
		job.Wait().WantStatus(0)
		f.Submit(t, "result", "--wait", background).WantStatus(0)
	})

	subtest(t, f, "it ends with its session", func(t *testing.T, s shell) {
		for _, hasSandbox := range []bool{false, true} {
			setCredential(s, one, "api").WantStatus(0)
			if hasSandbox {
				s.submit("code", show).Want(0, one+"\n")
			}
			f.Submit(t, "destroy", t.Name()).WantStatus(0)
			s.submit("code", show).Want(0, "none\n")
		}
	})

	for _, profile := range []string{"napping", "pooled"} {
		subtest(t, f, profile, func(t *testing.T, s shell) {
			s = s.with("--profile", profile)
			setCredential(s, one, "api").WantStatus(0)
			s.submit("code", show).Want(0, one+"\n")
			if profile == "napping" {
				providertest.Eventually(t, "the idle stop", func() bool {
					return strings.Contains(f.Submit(t, "sessions", "--profile", profile).Stdout, "stopped")
				})
				s.submit("code", show).Want(0, one+"\n")
			}
			s.with("--session", "another").submit("code", show).Want(0, "none\n")
		})
	}

	subtest(t, f, "a batch keeps its order", func(t *testing.T, s shell) {
		job := string(rawJSON(map[string]string{"op": "code", "code": show}))
		set := func(value string) string {
			return fmt.Sprintf(`{"op": "credential", "credential": "api", "value": %q, "for": "10m"}`, value)
		}
		lines := []string{set(one), job, set(two), job, `{"op": "credential", "credential": "api", "remove": true}`, job}
		var printed string
		for line := range strings.Lines(s.feed(strings.Join(lines, "\n"), "batch").WantStatus(0).Stdout) {
			printed += parse[printedResult](t, line).Stdout
		}
		wantEqual(t, "what the jobs sent", printed, one+"\n"+two+"\nnone\n")
	})

	subtest(t, f, "a retry is no conflict, and another value is", func(_ *testing.T, s shell) {
		setCredential(s, one, "api", "--id", "once").WantStatus(0)
		setCredential(s, two, "api").WantStatus(0)
		setCredential(s, one+"\n", "api", "--id", "once").WantStatus(0)
		s.submit("code", show).Want(0, two+"\n")
		setCredential(s, two, "api", "--id", "once").WantStatus(125).WantInStderr("id_conflict")
	})

	subtest(t, f, "the value comes as users give it", func(_ *testing.T, s shell) {
		s.submit("code", "--context", "c", connect).WantStatus(0)
		utf16 := "\xff\xfe" + strings.Join(strings.Split("Bearer "+two+"\r\n", ""), "\x00") + "\x00"
		longest := strings.Repeat("ab", wire.MaxCredentialBytes/2)
		for given, want := range map[string]string{one + "\r\n": one, "\xef\xbb\xbf" + two + " \n\n": two, utf16: "Bearer " + two, longest + "\r\n": longest} {
			setCredential(s, given, "api").WantStatus(0)
			s.submit("code", "--context", "c", "print(key())").Want(0, want+"\n")
		}
	})

	subtest(t, f, "a terminal does not show the value", func(t *testing.T, s shell) {
		cmd := f.Command("submit", "credential", "set", "api", "--session", t.Name(), "--json")
		term := onTerminal(t, cmd)
		term.expect("", "not shown")
		term.expect(one+"x\x7f\r", "completed")
		check(t, cmd.Wait())
		s.submit("code", show).Want(0, one+"\n")
		term.mu.Lock()
		defer term.mu.Unlock()
		if screen := term.screen.String(); strings.Contains(screen, one) {
			t.Errorf("the screen shows %q", screen)
		}
	})

	subtest(t, f, "a refusal says why, and does not quote the value", func(t *testing.T, s shell) {
		wantUnquoted := func(o providertest.Outcome, want string) {
			t.Helper()
			if said := o.WantStatus(125).Stdout + o.Stderr; !strings.Contains(said, want) || strings.Contains(said, one) {
				t.Errorf("%v\nwant %q, and not the value", o, want)
			}
		}
		for value, want := range map[string]string{
			"": "empty", "\r\n": "empty", one + "\n" + one: "more than one line", one + "\x1b[0m": "control character", one + "\u200b": "cannot be seen",
			one + "\xff": "not UTF-8", one + strings.Repeat("x", wire.MaxCredentialBytes+1-len(one)): "8192 bytes", strings.Repeat(one, 2000): "8192 bytes",
		} {
			wantUnquoted(setCredential(s, value, "api"), want)
		}
		for args, want := range map[string]string{
			"api " + one: "on stdin", one: "it has: api", "api --for 25h": "at most 24 hours", "api --for 0s": "above zero",
			"api --profile unbrokered": "has no broker", "api --profile shared": "no sandbox for each session",
		} {
			wantUnquoted(setCredential(s, one, strings.Fields(args)...), want)
		}
		wantUnquoted(f.Submit(t, "credential", "rm", "api", one), "on stdin")
		f.Submit(t, "credential", "set", "--help").WantInStdout("set <name> [flags]")
		for keys, want := range map[string]string{
			`"value": "` + one + `"`: "its name", `"credential": "api"`: "either", `"credential": "api", "remove": true, "value": "` + one + `"`: "either",
			`"credential": "api", "token": "` + one + `"`: "does not take the key", `"credential": "api", "value": "` + one: "cannot be read",
		} {
			wantUnquoted(s.feed(`{"op": "credential", `+keys+"}", "batch"), want)
		}
		if printed := fmt.Sprintf("%+v %#[1]v", client.SetCredential("api", one, 0)); strings.Contains(printed, one) {
			t.Errorf("an Action prints as %s", printed)
		}
	})
}

func reversed(ascii string) (backwards string) {
	for _, r := range ascii {
		backwards = string(r) + backwards
	}
	return backwards
}
