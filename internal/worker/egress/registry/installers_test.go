package registry_test

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/sumdb"
	"golang.org/x/mod/sumdb/note"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestPip_PicksTheOldReleaseAndIsRefusedADependency(t *testing.T) {
	t.Parallel()
	require(t, "python3", "-c", "import pip")
	ca := testregistry.NewCA(t)
	s := ca.PythonWith(t, testregistry.PythonOptions{SeparateFiles: true}, releases...)
	c := newClient(t, ca, weekOld, at(t, "python", s.Index, s.Files.Host))
	sh := newShell(t, front(t, ca, c),
		"PIP_CONFIG_FILE=/dev/null", "PIP_INDEX_URL="+s.Index, "PIP_CERT="+ca.File(), "PIP_DISABLE_PIP_VERSION_CHECK=1")

	sh.expect("python3 -m pip install --target . demo && python3 -c 'import demo'", true, "demo 1.0.0")
	sh.expect("python3 -m pip install --target . carrier", false, "banned")
	sh.expect("python3 -m pip install --target . "+s.Files.URL+young.WheelPath(), false, "package_install.min_age")
	if got := c.denials(); !slices.ContainsFunc(got, func(p egress.Package) bool { return p.Name == "banned" }) {
		t.Errorf("denials = %+v, want one of banned", got)
	}
}

func TestNPM_PicksTheOldReleaseAndIsRefusedADependency(t *testing.T) {
	t.Parallel()
	require(t, "npm", "--version")
	ca := testregistry.NewCA(t)
	s := ca.NPM(t, releases...)
	c := newClient(t, ca, weekOld, at(t, "node", s.Index))
	sh := newShell(t, front(t, ca, c),
		"npm_config_registry="+s.Index, "npm_config_cafile="+ca.File(), "npm_config_update_notifier=false")

	sh.expect(`npm install --prefix . demo && node -e 'require("demo")'`, true, "demo 1.0.0")
	if got := c.denials(); len(got) != 0 {
		t.Errorf("denials = %+v, want none", got)
	}
	sh.expect("npm install --prefix . carrier", false, "package banned: it matches package_install.deny[0]")
}

// require skips the test if a command fails, or fails it if $CI is true.
func require(t *testing.T, argv ...string) {
	if err := exec.Command(argv[0], argv[1:]...).Run(); err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%q: %v", argv, err)
	} else if err != nil {
		t.Skipf("%q: %v", argv, err)
	}
}

// front returns the URL of a proxy that ends each tunnel's TLS and gives its requests to c.
func front(t *testing.T, ca *testregistry.CA, c *client) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, connect *http.Request) {
		certificate := ca.Certificate(t, (&url.URL{Host: connect.Host}).Hostname())
		raw, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer raw.Close()
		_, _ = io.WriteString(raw, "HTTP/1.1 200 OK\r\n\r\n")
		conn := tls.Server(raw, &tls.Config{Certificates: []tls.Certificate{certificate}})
		for requests := bufio.NewReader(conn); ; {
			req, err := http.ReadRequest(requests)
			if err != nil {
				return
			}
			req.URL.Scheme, req.URL.Host = "https", connect.Host
			resp, err := c.RoundTrip(req)
			if err != nil {
				return
			}
			_ = resp.Write(conn)
			resp.Body.Close()
		}
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

// A shell runs commands in one empty home, with none of the host's settings.
type shell struct {
	t    *testing.T
	home string
	env  []string
}

func newShell(t *testing.T, proxy string, env ...string) shell {
	home := t.TempDir()
	return shell{t, home, append(env, "PATH="+os.Getenv("PATH"), "HOME="+home, "https_proxy="+proxy)}
}

func (sh shell) expect(command string, succeeds bool, want string) {
	sh.t.Helper()
	cmd := exec.CommandContext(sh.t.Context(), "sh", "-c", command)
	cmd.Dir, cmd.Env = sh.home, sh.env
	output, err := cmd.CombinedOutput()
	if (err == nil) != succeeds || !strings.Contains(string(output), want) {
		sh.t.Errorf("%s: %v\n%s\nwant success %t, with %q", command, err, output, succeeds, want)
	}
}

// The list ends in direct, as it does by default: a refusal must not send go on to that.
func TestGo_FindsThePackagesModuleAndStopsAtARefusal(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	s := ca.Go(t,
		testregistry.Release{Name: "a.test/team/Tool", Version: "1.0.0", Age: 30 * day},
		testregistry.Release{Name: "a.test/team/Tool", Version: "1.1.0", Age: 20 * day},
		testregistry.Release{Name: "a.test/team/Tool", Version: "1.2.0", Age: time.Hour},
		testregistry.Release{Name: "a.test/other", Version: "1.0.0", Age: 30 * day})
	rules := weekOld
	rules.Policy = wire.InstallPolicy{Allow: []string{"a.test/team/Tool"}, Deny: []string{"a.test/team/Tool@v1.1.0"}}
	c := newClient(t, ca, rules, at(t, "go", s.Index))
	sh := newShell(t, front(t, ca, c),
		"GOPROXY="+s.Index+",direct", "SSL_CERT_FILE="+ca.File(), "GOSUMDB=off", "GOTOOLCHAIN=local", "GOFLAGS=-modcacherw", "GOVCS=*:off")

	sh.expect("mkdir m && cd m && go mod init m && go get a.test/team/Tool", true, "added a.test/team/Tool v1.0.0")
	if got := c.denials(); len(got) != 0 {
		t.Errorf("denials = %+v, want none", got)
	}
	sh.expect("go mod download a.test/team/Tool@v1.1.0", false, "package_install.deny[0]")
	sh.expect("go mod download a.test/team/Tool@v1.2.0", false, "package_install.min_age")
	sh.expect("go mod download a.test/other@latest", false, "it is not in package_install.allow")
}

func TestGo_VerifiesChecksumsThroughTheFilter(t *testing.T) {
	t.Parallel()
	const name, version = "a.test/Tool", "v1.0.0"
	ca := testregistry.NewCA(t)
	s := ca.Go(t, testregistry.Release{Name: name, Version: version, Age: 30 * day})
	signer, verifier, err := note.GenerateKey(rand.Reader, "sum.test")
	if err != nil {
		t.Fatal(err)
	}
	// Its sums are wrong, so a mismatch shows that go has had the signed record and its proof.
	database := ca.Serve(t, sumdb.NewServer(sumdb.NewTestServer(signer, func(path, version string) ([]byte, error) {
		return fmt.Appendf(nil, "%s %s h1:wrong\n%[1]s %[2]s/go.mod h1:wrong\n", path, version), nil
	})))
	c := newClient(t, ca, weekOld, at(t, "go", s.Index), at(t, "go", database.URL))
	sh := newShell(t, front(t, ca, c),
		"GOPROXY="+s.Index, "SSL_CERT_FILE="+ca.File(), "GOSUMDB="+verifier+" "+database.URL, "GOTOOLCHAIN=local", "GOFLAGS=-modcacherw")
	sh.expect("go mod download "+name+"@"+version, false, "sum.test: h1:wrong")
}
