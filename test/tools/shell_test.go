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

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello there") })

func TestEveryToolWorksWithNoFlagsInspectedOrNot(t *testing.T) {
	t.Parallel()
	for _, lane := range []string{"tunnelled", "inspected"} {
		t.Run(lane, func(t *testing.T) {
			t.Parallel()
			ca := testregistry.NewCA(t)
			origin, opaque := ca.Serve(t, hello), ca.Serve(t, hello)
			python := ca.Python(t, testregistry.Release{Name: "demo", Version: "1.0.0", Program: "demo-py"})
			npm := ca.NPM(t, testregistry.Release{Name: "@demo/pkg", Version: "1.0.0", Program: "demo-js"})
			modules := ca.Go(t, testregistry.Release{Name: "example.test/hello", Version: "v1.0.0"})
			git := ca.Git(t, "bot", "a-long-password")

			p := profile{allow: []string{opaque.Host}, registries: object{"python": python.Index, "node": npm.Index, "go": modules.Index}}
			servers := []*testregistry.Server{origin, python, npm, modules}
			for _, server := range servers {
				if p.allow = append(p.allow, server.Host); lane == "inspected" {
					p.credentials = append(p.credentials, object{"host": server.Host, "header": "X-Token", "value_env": "TOKEN"})
				}
			}
			clone := "git clone -q " + strings.Replace(git.Index, "https://", "https://bot:a-long-password@", 1)
			if p.allow = append(p.allow, git.Host); lane == "inspected" {
				clone = "git clone -q " + git.Index
				p.credentials = append(p.credentials, object{"host": git.Host, "basic_user": "bot", "value_env": "PASSWORD", "paths": []string{"/repo.git/"}})
			}
			s := p.session(t, ca, "TOKEN=a-long-token", "PASSWORD=a-long-password")

			for _, url := range []string{origin.URL, opaque.URL} {
				s.Want("curl -fsS "+url, "hello there")
				s.Want(fmt.Sprintf(`node -e 'fetch("%s").then(r => r.text()).then(console.log)'`, url), "hello there\n")
			}
			s.Want(clone+" && cat repo/README", testregistry.GitReadme)
			s.Want("pip3 install -q demo && demo-py", "demo 1.0.0\n")
			s.Want("npm install -g @demo/pkg >&2 && demo-js", "@demo/pkg 1.0.0\n")
			s.Want("go install example.test/hello@latest && hello", "example.test/hello v1.0.0\n")

			if uris := npm.Requests().URIs(); !slices.Contains(uris, "/@demo%2fpkg") {
				t.Errorf("the registry saw %q, want the scope's slash as npm escaped it", uris)
			}
			for _, server := range servers {
				if got := server.Requests().Requests[0].Header.Get("X-Token"); (got == "a-long-token") != (lane == "inspected") {
					t.Errorf("%s got the token %q", server.Host, got)
				}
			}
			if lane == "inspected" {
				s.Want(`! { env; cat /proc/[0-9]*/environ; grep -rah . repo/.git ~/.npm ~/.cache/pip /tmp; } 2>/dev/null | grep -a 'a-lon[g]-'`, "")
			}
		})
	}
}

func TestBrokersChainPassesStrictChecksOnASlowClock(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	origin := ca.Serve(t, hello)
	s := profile{allow: []string{origin.Host}, credentials: []object{{"host": origin.Host, "header": "X-Token", "value_env": "TOKEN"}}}.session(t, ca, "TOKEN=a-long-token")
	name, _, _ := strings.Cut(origin.Host, ":")
	s.Want(fmt.Sprintf(`openssl s_client -proxy ${HTTPS_PROXY#http://} -connect %s -servername %s </dev/null 2>/dev/null | openssl x509 > leaf.pem
		sed '/END CERT/q' "$SSL_CERT_FILE" > scope.pem
		openssl verify -x509_strict -purpose sslserver -verify_hostname %[2]s -attime $(( $(date +%%s) - 60 )) -no-CApath -no-CAstore -CAfile scope.pem leaf.pem`,
		origin.Host, name), "leaf.pem: OK\n")
}

func TestLocalhostIsTheSandboxsOwnUnlessNothingListensThere(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	allowed, forbidden := ca.Serve(t, hello), ca.Serve(t, hello)
	asLocalhost := func(server *testregistry.Server) string {
		_, port, _ := strings.Cut(server.Host, ":")
		return "localhost:" + port
	}
	s := profile{allow: []string{asLocalhost(allowed)}}.session(t, ca)

	s.Want(`echo inside > page
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem 2>/dev/null
		python3 -m http.server 8000 >/dev/null 2>&1 &
		openssl s_server -quiet -WWW -accept 8443 -key key.pem -cert cert.pem >/dev/null 2>&1 &
		for port in 8000 8443; do until (: </dev/tcp/127.0.0.1/$port) 2>/dev/null; do sleep 0.1; done; done
		curl -fsS http://localhost:8000/page && curl -fsS --cacert cert.pem https://localhost:8443/page
		node -e 'fetch("http://localhost:8000/page").then(r => r.text()).then(t => process.stdout.write(t))'`, "inside\ninside\ninside\n")
	s.Want("curl -fsS https://"+asLocalhost(allowed), "hello there")
	wantDenied(t, s, client.Command("curl -fsS https://"+asLocalhost(forbidden)), asLocalhost(forbidden), "network_allow")
	s.Want("curl -s http://"+asLocalhost(allowed), "Client sent an HTTP request to an HTTPS server.\n")
	s.Want("curl -s http://"+asLocalhost(forbidden)+" || echo no reply", "no reply\n")
	if seen := forbidden.Requests().Connections; seen > 0 {
		t.Errorf("the origin that is not allowed saw %d connections", seen)
	}
}
