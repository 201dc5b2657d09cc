//go:build tools

package tools

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// wantNoUpload requires that a server was sent no request but downloads and their queries.
func wantNoUpload(t *testing.T, server *testregistry.Server) {
	t.Helper()
	for _, r := range server.Requests().Requests {
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URI, "/git-upload-pack") && !strings.Contains(r.URI, "/security/") {
			t.Errorf("%s was sent %s %s", server.Host, r.Method, r.URI)
		}
	}
}

func TestRegistriesServeEveryInstallerAndTakeNoPublication(t *testing.T) {
	t.Parallel()
	for name, install := range map[string]object{
		"no rules": everyEcosystem,
		"rules":    {"ecosystems": everyEcosystem["ecosystems"], "deny": []string{"evil"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ca := testregistry.NewCA(t)
			r := newRegistries(t, ca, "1.0.0")
			s := profile{allow: []string{"registries"}, install: install, registries: r.declared(), lax: true}.session(t, ca)

			writeFile(s, "package.json", `{"name": "work", "version": "1.0.0"}`)
			s.Want("pip3 download -q tool && npm install --silent tool && npm ci --silent && go install example.test/tool-go@latest", "")
			s.Want("wget -q -O /dev/null "+r.golang.Index+"/example.test/tool-go/@v/list", "")
			s.Want("npm audit", "found 0 vulnerabilities\n")

			wantDenied(t, s, client.Command(fmt.Sprintf("npm publish --//%s/:_authToken=anyones", r.node.Host)), "download_only", r.node.Host)
			// This is the request that twine makes.
			wantDenied(t, s, client.Command("curl -fsS -u __token__:anyones -F :action=file_upload -F content=@package.json "+r.python.URL+"/legacy/"),
				"download_only", r.python.Host)
			wantDenied(t, s, client.Command("curl -fsS -T package.json "+r.golang.Index+"/example.test/work/@v/v1.0.0.zip"), "download_only", r.golang.Host)
			wantDenied(t, s, client.Command(fmt.Sprintf("export CARGO_REGISTRIES_MINE_INDEX=%s CARGO_REGISTRIES_MINE_TOKEN=anyones; "+
				"cargo new -q --vcs none work && cd work && cargo publish --no-verify --registry mine", r.cargo.Index)), "download_only", r.cargo.Host)
			for _, server := range r.all() {
				wantNoUpload(t, server)
			}
		})
	}
}

func TestARegistryThatIsNamedInFullTakesAPublicationUnderPackageRules(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	node := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method != http.MethodPut || !strings.Contains(string(body), "_attachments") {
			http.NotFound(w, r)
		}
	}))
	s := profile{
		allow: []string{"registries", node.Host}, install: object{"ecosystems": []string{"node"}, "deny": []string{"evil"}}, registries: object{"node": node.URL},
	}.session(t, ca)
	writeFile(s, "package.json", `{"name": "@acme/work", "version": "1.0.0"}`)
	s.Want(fmt.Sprintf("npm publish --loglevel error --//%s/:_authToken=own", node.Host), "+ @acme/work@1.0.0\n")
	wantDenied(t, s, client.Command("npm install evil"), "evil")
}

func TestGitFetchesFromADownloadOnlyHostAndCannotPush(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	git := ca.Git(t, "bot", "anyones")
	// An index that is a git repository is allowed as GitHub is.
	s := profile{allow: []string{"registries"}, install: object{"ecosystems": []string{"cargo"}}, registries: object{"cargo": git.Index}}.session(t, ca)
	url := strings.Replace(git.Index, "https://", "https://bot:anyones@", 1)

	for _, version := range []string{"0", "2"} {
		// With this many commits of its own to tell of, git compresses its request.
		s.Want(fmt.Sprintf(`set -e; git config --global protocol.version %s; git config --global user.name Test; git config --global user.email test@example.test
			rm -rf whole shallow other; git clone -q %s whole; git clone -q --depth 1 %[2]s shallow; cat whole/README
			git init -q other; cd other; for i in $(seq 100); do git commit -q --allow-empty -m $i; done; git fetch -q %[2]s main`, version, url), testregistry.GitReadme)
		wantDenied(t, s, client.Command("cd other && git push "+url+" HEAD:refs/heads/work"), "download_only", "git push")
	}
	wantNoUpload(t, git)
	if slices.ContainsFunc(git.Requests().URIs(), func(uri string) bool { return strings.Contains(uri, "receive-pack") }) {
		t.Errorf("the server was asked for %q", git.Requests().URIs())
	}
}
