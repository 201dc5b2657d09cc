package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

// spellingsOf returns a token, and the part of its base64 that is the same whatever surrounds it, at each alignment.
func spellingsOf(token string) []string {
	spellings := []string{token}
	for skip := range 3 {
		whole := token[skip:]
		spellings = append(spellings, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))
	}
	return spellings
}

func wantNoToken(t *testing.T, where string, content []byte, tokens map[string]string) {
	t.Helper()
	for owner, token := range tokens {
		for _, spelling := range spellingsOf(token) {
			if bytes.Contains(content, []byte(spelling)) {
				t.Errorf("%s holds the token of %s, as %s", where, owner, spelling)
			}
		}
	}
}

// serveRepositories gives each owner a repository at /OWNER.git, which only that owner's token opens.
func serveRepositories(t *testing.T, ca *testregistry.CA, git string, tokens map[string]string) (host *testregistry.Server, root string) {
	t.Helper()
	root = t.TempDir()
	for owner := range tokens {
		check(t, exec.Command(git, "init", "--quiet", "--bare", filepath.Join(root, owner+".git")).Run())
	}
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=u"}}
	return ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		owner, _, _ := strings.Cut(r.URL.Path[1:], ".git")
		switch user, password, _ := r.BasicAuth(); {
		case r.URL.Path == "/echo":
			fmt.Fprintln(w, password, r.Header.Get("Authorization"))
		case user != "x-access-token" || password != tokens[owner]:
			http.Error(w, "not yours", http.StatusForbidden)
		default:
			backend.ServeHTTP(w, r)
		}
	})), root
}

func TestCredential_TwoSessionsPushWithTheirOwnTokensAndNothingKeepsOne(t *testing.T) {
	t.Parallel()
	git, err := exec.LookPath("git")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("git is not installed")
	}
	check(t, err)
	tokens, ca := map[string]string{"alice": "ghs_" + rand.Text(), "bob": "ghs_" + rand.Text()}, testregistry.NewCA(t)
	host, repositories := serveRepositories(t, ca, git, tokens)
	config := fmt.Sprintf(`egress: {ca_file: %q}
audit: {record: command}
profiles:
  default:
    policy:
      network_egress: allowlist
      network_allow: [%[2]q]
      network_allow_private: [127.0.0.1/32]
      credentials:
        - {name: git, host: %[2]q, basic_user: x-access-token, from: session}
`, ca.File(), host.Host)
	cluster, agentHome := rig.NewCluster(t, binDir, 1), t.TempDir()
	submit := func(stdin string, args ...string) providertest.Outcome {
		t.Helper()
		cmd := exec.Command(filepath.Join(binDir, "submit"), args...)
		cmd.Env, cmd.Stdin = []string{"SANDYARD_CREDS=" + cluster.Agent(), "HOME=" + agentHome}, strings.NewReader(stdin)
		outcome := providertest.Start(t, cmd).Wait()
		wantNoToken(t, fmt.Sprint("the output of ", args), []byte(outcome.Stdout+outcome.Stderr), tokens)
		return outcome
	}
	push := func(session, repository, message string) providertest.Outcome {
		t.Helper()
		return submit("", "run", "--session", session, "--", fmt.Sprintf("git init -q && git -c user.name=n -c user.email=e@example.test commit -q --allow-empty -m %s && "+
			"GIT_TRACE_CURL=$PWD/trace git push -q %s/%s.git HEAD:refs/heads/main", message, host.URL, repository))
	}
	pushAll := func(message string) {
		t.Helper()
		for owner := range tokens {
			push(owner, owner, message+"-"+owner).WantStatus(0)
		}
	}

	// One node takes the values, before either session has a sandbox, and another runs the jobs.
	first := cluster.NewWorker().Start(config)
	for owner, token := range tokens {
		submit(token+"\n", "credential", "set", "git", "--session", owner, "--json").WantStatus(0)
	}
	first.Signal(syscall.SIGTERM)
	second := cluster.NewWorker().Start(config)
	pushAll("moved")
	second.Signal(syscall.SIGTERM)
	second.Start(config)
	pushAll("handed-over")
	if !second.Reload(config + "    idle_timeout: 1h\n") {
		t.Fatal("the worker refused the new configuration")
	}
	pushAll("reloaded")
	for owner := range tokens {
		log, err := exec.Command(git, "-C", filepath.Join(repositories, owner+".git"), "log", "--format=%s", "main").Output()
		check(t, err)
		wantEqual(t, "the commits of "+owner, string(log), fmt.Sprintf("reloaded-%[1]s\nhanded-over-%[1]s\nmoved-%[1]s\n", owner))
	}
	push("alice", "bob", "stray").WantStatus(128).WantInStderr("403")
	push("carol", "alice", "stray").WantStatus(128).WantInStderr("403", `"git" is not set`)

	for owner := range tokens {
		submit("", "code", "--session", owner, fmt.Sprintf("import urllib.request as u; u.urlretrieve(%q, 'echo')", host.URL+"/echo")).WantStatus(0).WantInStderr("asterisks")
		submit("", "run", "--session", owner, "--", `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; `+
			`find /workspace "$HOME" /tmp /dev/shm -type f ! -name '*.sample' -exec cat {} + 2>/dev/null; true`).WantInStdout("git-receive-pack", "********")
	}
	testfleet.Await(t, "the audit to tell of both credentials", func() bool {
		audit := cluster.Yardctl("audit").Stdout
		wantNoToken(t, "the audit", []byte(audit), tokens)
		return strings.Count(audit, "set git") >= len(tokens)
	})
	if filesHolding(t, cluster, "ciphertext") == nil {
		t.Error("the servers' files hold no sealed value, so the search would prove nothing")
	}
	for _, dir := range []string{cluster.Dir, filepath.Dir(first.NodeDir()), filepath.Dir(second.NodeDir()), agentHome} {
		check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(path) // it may have gone since
				wantNoToken(t, path, content, tokens)
			}
			return nil
		}))
	}
}

func TestCredential_ARetryOutlastsARotationOfTheAgentsKey(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	rig.NewWorker(t, binDir, fleet.Worker.Path).Start(`profiles: {default: {policy: {network_egress: allowlist, network_allow: ["127.0.0.1:1"],
  network_allow_private: [127.0.0.1/32], credentials: [{name: api, host: "127.0.0.1:1", header: X-Key, from: session}]}}}`)
	path := fleet.Agent("ada").Path
	set := func(agent loggedAgent, id, value string, code wire.Code) *client.Result {
		t.Helper()
		result, err := agent.client.Do(testfleet.Context(t), client.SetCredential("api", value, 0), client.Options{ID: id})
		if wire.CodeOf(err) != code {
			t.Fatalf("got %s, want the code %q", rawJSON(result), code)
		}
		return result
	}
	running := connectLogged(t, path)
	first := set(running, "before", "one", "")
	keysCommand(t, fleet, "rotate", "--keep-old", "--out", path).WantStatus(0)
	running.awaitLog("credentials_reloaded")
	retry := set(running, "before", "one", "")
	wantEqual(t, "the retry", []any{retry.Repeated, retry.Task}, []any{true, first.Task})
	set(running, "before", "two", wire.CodeIDConflict)

	// A program that never had the old key cannot compare the values, and says so.
	set(running, "after", "one", "")
	later := connectLogged(t, path)
	wantEqual(t, "a retry under the same key", set(later, "after", "one", "").Repeated, true)
	wantContains(t, set(later, "before", "one", wire.CodeIDConflict).Error.Message, "rotated")
}
