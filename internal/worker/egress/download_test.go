package egress_test

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// downloading returns a rig whose api.test is only for downloads, and answers with the body that it got.
func downloading(t *testing.T, change func(*egress.Config)) *inspection {
	return inspect(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}, func(cfg *egress.Config, _ *egress.Credential) {
		cfg.Allow, cfg.Credentials = []egress.Allowed{{Host: "api.test", Rule: "github", DownloadOnly: true}}, nil
		if change != nil {
			change(cfg)
		}
	})
}

func (r *rig) exchange(line, body string, header http.Header) (*http.Response, string, error) {
	method, path, _ := strings.Cut(line, " ")
	request := must(http.NewRequest(method, "https://api.test"+path, strings.NewReader(body)))
	if header != nil {
		request.Header = header
	}
	reply := must(r.client().RoundTrip(request))
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return reply, string(text), err
}

func compress(text string) string {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	must(io.WriteString(z, text))
	_ = z.Close()
	return b.String()
}

func packets(lines ...string) (text string) {
	for _, line := range lines {
		text += fmt.Sprintf("%04x%s\n", len(line)+5, line)
	}
	return text + "0000"
}

const (
	gitFetch = "POST /acme/repo.git/git-upload-pack"
	lfsBatch = "POST /acme/repo.git/info/lfs/objects/batch"
	npmBulk  = "POST /npm/-/npm/v1/security/advisories/bulk"
	npmQuick = "POST /-/npm/v1/security/audits/quick"
)

var wants = packets("command=fetch", "want "+strings.Repeat("a", 40), "filter blob:none", "done")

func TestDownloadOnly_PassesFetchesAndTheirQueries(t *testing.T) {
	t.Parallel()
	in := downloading(t, nil)
	for line, body := range map[string]string{
		"GET /acme/repo.git/info/refs?service=git-upload-pack": "", "HEAD /file": "", gitFetch: wants,
		lfsBatch: `{"operation": "download", "transfers": ["basic"], "objects": [{"oid": "ab", "size": 1}]}`,
		npmBulk:  `{"@acme/tool": ["1.0.0", "2.0.0-rc.1"]}`,
		npmQuick: `{"name": "work", "requires": {"tool": "^1"}, "dependencies": {"tool": {"version": "1.0.0"}} }`,
	} {
		if reply, got, err := in.exchange(line, body, nil); reply.StatusCode != http.StatusOK || got != body || err != nil {
			t.Errorf("%s = %d %q, %v, want 200 and %q", line, reply.StatusCode, got, err, body)
		}
	}
	if _, got, _ := in.exchange(gitFetch, compress(wants), http.Header{"Content-Encoding": {"gzip"}}); got != wants {
		t.Errorf("of a compressed query the origin got %q, want %q", got, wants)
	}
}

func TestDownloadOnly_RefusesAllElseBeforeTheOriginHears(t *testing.T) {
	t.Parallel()
	in := downloading(t, nil)
	for _, c := range []struct{ line, body, header string }{
		{line: "PUT /tool", body: "work"},
		{line: "POST /gists", body: "{}"},
		{line: "DELETE /tool"},
		{line: "PATCH /tool"},
		{line: "get /tool"},
		{line: "GET /tool", body: "work"},
		{line: "HEAD /tool", body: "work"},
		{line: "GET /tool", header: "X-Http-Method-Override"},
		{line: "GET /tool", header: "X_http_method"},
		{line: "GET /tool?a=b;%5Fmethod=PUT"},
		{line: "GET /acme/repo.git/info/refs?service=git-receive-pack"},
		{line: "POST /acme/repo.git/git-receive-pack", body: wants},
		{line: "PUT /acme/repo.git/git-upload-pack", body: wants},
		{line: "POST /upload?/git-upload-pack", body: wants},
		{line: "POST /upload;/git-upload-pack", body: wants},
		{line: "POST /upload%3f/git-upload-pack", body: wants},
		{line: "POST /upload/../git-upload-pack", body: wants},
		{line: gitFetch, body: wants, header: "X-Method-Override"},
		{line: gitFetch, body: "work"},
		{line: gitFetch, body: wants + "PACK"},
		{line: gitFetch, body: packets("have some work")},
		{line: gitFetch, body: strings.Repeat("0000", 4<<20+1)},
		{line: lfsBatch, body: `{"operation": "upload"}`},
		{line: lfsBatch, body: `{"operation": "upload", "operation": "download"}`},
		{line: lfsBatch, body: `{"operation": "download", "Operation": "upload"}`},
		{line: lfsBatch, body: `{"objects": []}`},
		{line: npmBulk, body: `{"_attachments": {"a.tgz": {"data": "work"}}}`},
		{line: npmBulk, body: `{} work`},
		{line: npmQuick, body: `{"name": "` + strings.Repeat("x", 1025) + `"}`},
	} {
		header := http.Header{}
		if c.header != "" {
			header[c.header] = []string{"PUT"}
		}
		if reply, _, _ := in.exchange(c.line, c.body, header); reply.StatusCode != http.StatusForbidden {
			t.Fatalf("%s with %.60q and %v = %d, want 403", c.line, c.body, header, reply.StatusCode)
		}
		in.wantRecord("deny", "download_only")
	}
	in.wantRefused("download_only", 403, "GET /", "Transfer-Encoding: chunked")
	in.wantRefused("inspection", 403, "GET /", "Upgrade: websocket")
	in.wantNoted(&in.dialled)
}

func TestDownloadOnly_CarriesNothingButHTTPS(t *testing.T) {
	t.Parallel()
	in := downloading(t, nil)
	in.ask("CONNECT api.test HTTP/1.1\r\n\r\nSSH-2.0-client\r\n", 200)
	in.wantRecord("deny", "https_only")
	must(io.WriteString(tls.Client(in.connect("api.test", 200), trusting(in.Roots(), "api.test")), "work\r\n"))
	in.wantRecord("deny", "https_only")
	if tls.Client(in.connect("api.test", 200), trusting(nil, "api.test")).Handshake() == nil {
		t.Error("a client with no roots accepted the certificate")
	}
	in.wantRecord("deny", "inspection")
	in.wantNoted(&in.dialled)
}

func TestDownloadOnly_YieldsOnlyToTheOperatorsOwnWord(t *testing.T) {
	t.Parallel()
	named := egress.Allowed{Host: "API.test:443"}
	for name, c := range map[string]struct {
		change func(*egress.Config)
		want   int
	}{
		"named after":  {func(c *egress.Config) { c.Allow = append(c.Allow, named) }, 200},
		"named before": {func(c *egress.Config) { c.Allow = append([]egress.Allowed{named}, c.Allow...) }, 200},
		"any host":     {func(c *egress.Config) { c.Mode = egress.AllowAny }, 200},
		"a credential": {func(c *egress.Config) {
			c.Credentials = []egress.Credential{{Host: "api.test", Header: "X-Key", ValueEnv: "UNSET", Paths: []string{"/v1"}}}
		}, 200},
		"a wildcard":   {func(c *egress.Config) { c.Allow = append(c.Allow, egress.Allowed{Host: "*.test"}) }, 403},
		"another port": {func(c *egress.Config) { c.Allow = append(c.Allow, egress.Allowed{Host: "api.test:8443"}) }, 403},
	} {
		in := downloading(t, c.change)
		in.Narrowed = func() ([]string, bool) { return []string{"api.test"}, true } // which is the agent's word
		if reply, _, _ := in.exchange("PUT /tool", "work", nil); reply.StatusCode != c.want {
			t.Errorf("with %s, an upload = %d, want %d", name, reply.StatusCode, c.want)
		}
	}
}

// A redirectingFilter sends each request for api.test to other.test, as a filter does that follows a redirect.
type redirectingFilter struct{ next http.RoundTripper }

func (redirectingFilter) Hosts() []string { return []string{"api.test"} }

func (redirectingFilter) Wrap(next http.RoundTripper, _ func(egress.Package)) http.RoundTripper {
	return redirectingFilter{next}
}

func (f redirectingFilter) RoundTrip(r *http.Request) (*http.Response, error) {
	r.URL.Host = "other.test"
	return f.next.RoundTrip(r)
}

func TestFilter_FollowsNoRedirectOutOfANarrowedNetwork(t *testing.T) {
	t.Parallel()
	in := inspect(t, nil, func(c *egress.Config, _ *egress.Credential) { c.Filter = redirectingFilter{} })
	in.Narrowed = func() ([]string, bool) { return []string{"api.test"}, true }
	in.wantRefused("terms", 403, "GET /")
}

func TestDownloadOnly_HoldsForAFilteredHostInAnOlderSandbox(t *testing.T) {
	t.Parallel()
	in := downloading(t, func(c *egress.Config) { c.Filter = redirectingFilter{} })
	in.LacksAuthority = func() bool { return true }
	in.wantRefused("download_only", 403, "PUT /tool")
}
