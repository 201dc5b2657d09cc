package egress_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

func TestAllowsName_JudgesByThePolicyAlone(t *testing.T) {
	t.Parallel()
	list := allow("api.test", "db.test:5432", "*.wild.test:22", "11.0.0.2")
	open := egress.Config{Mode: egress.AllowAny, Withheld: map[string]string{"kept.test": "strict is set"}}
	for _, c := range []struct {
		cfg        egress.Config
		narrowed   []string
		name, rule string
	}{
		{list, nil, "api.test", ""},
		{list, nil, "db.test", ""},
		{list, nil, "a.b.wild.test", ""},
		{list, nil, "wild.test", "network_allow"},
		{list, nil, "notwild.test", "network_allow"},
		{list, nil, "11.0.0.2", "stand_in"},
		{list, []string{"db.test:5432"}, "db.test", ""},
		{list, []string{"db.test:22"}, "db.test", "terms"},
		{list, []string{}, "api.test", "terms"},
		{egress.Config{Allow: list.Allow}, nil, "api.test", "network_egress"},
		{open, nil, "any.test", ""},
		{open, []string{"*.any.test:22"}, "git.any.test", ""},
		{open, nil, "kept.test", "withheld"},
		{open, nil, "any.test:22", "malformed_request"},
		{open, nil, `a\032b.test`, "malformed_request"},
		{open, nil, "[::1]", "stand_in"},
	} {
		r := newRig(t, c.cfg, "")
		r.Narrowed = func() ([]string, bool) { return c.narrowed, c.narrowed != nil }
		end := r.BeginJob()
		allowed, notices := r.AllowsName(c.name), end()
		if allowed != (c.rule == "") || allowed != (len(notices) == 0) {
			t.Errorf("%s within %q: allowed = %t with the notices %v, want the rule %q", c.name, c.narrowed, allowed, notices, c.rule)
		} else if !allowed {
			r.wantRecord("deny", c.rule)
		}
		r.wantNoted(&r.resolved)
	}
}

func TestAllowsName_AFloodLeavesFewRecordsAndNotices(t *testing.T) {
	t.Parallel()
	r := newRig(t, allow("api.test"), listen(t, echo))
	end := r.BeginJob()
	const flood = 20_000
	for i := range flood {
		if r.AllowsName(fmt.Sprint("name", i, ".test")) {
			t.Fatalf("name %d is allowed", i)
		}
	}
	if notices := end(); len(notices) != 9 || !strings.Contains(notices[8].Message, fmt.Sprint(flood-8)) {
		t.Errorf("got the notices %v, want eight and a count", notices)
	}
	if records := len(r.records); records < 100 || records > 500 {
		t.Errorf("got %d records, want the first 100 and few more", records)
	}
	end = r.BeginJob()
	r.AllowsName("late.test")
	if len(end()) != 1 {
		t.Error("the next job is not told of its own denial")
	}
	r.connect("api.test:443", 200)
}

// onlyHosts is a Filter that has hosts, and no rules.
type onlyHosts []string

func (h onlyHosts) Hosts() []string { return h }

func (onlyHosts) Wrap(next http.RoundTripper, _ func(egress.Package)) http.RoundTripper { return next }

func TestServe_AnotherPortIsNoWayRoundAHostsRules(t *testing.T) {
	t.Parallel()
	mock := listen(t, echo)
	open := allow("index.test:22", "index.test:80")
	open.Mode, open.Secret = egress.AllowAny, []byte("a secret of the fleet")
	open.Filter, open.Withheld = onlyHosts{"index.test"}, map[string]string{"kept.test": "strict is set"}
	open.Credentials = []egress.Credential{{Host: "api.test", Header: "X-Token", ValueEnv: "UNSET"}}
	list := allow("api.test", "*.test:80", "named.test:80")
	list.Secret = open.Secret
	list.Allow = append(list.Allow, egress.Allowed{Host: "files.test", DownloadOnly: true}, egress.Allowed{Host: "named.test", DownloadOnly: true})
	for _, c := range []struct {
		cfg          egress.Config
		target, rule string
	}{
		{open, "other.test:80", ""},
		{open, "api.test:80", "https_only"},
		{open, "api.test:22", ""},
		{open, "index.test:80", "https_only"},
		{open, "index.test:8081", "package_install"},
		{open, "index.test:22", ""},
		{open, "kept.test:80", "https_only"},
		{list, "files.test:80", "https_only"},
		{list, "named.test:80", ""},
		{allow("api.test"), "api.test:80", "network_allow"},
	} {
		r := newRig(t, c.cfg, mock)
		if got := r.AllowsTunnel(c.target); got != (c.rule == "") {
			t.Errorf("AllowsTunnel(%s) = %t, want the rule %q", c.target, got, c.rule)
		}
		if c.rule == "" {
			r.connect(c.target, 200)
			continue
		}
		r.connect(c.target, 403)
		r.wantRecord("deny", c.rule)
		r.wantNoted(&r.dialled)
	}
}

func TestServe_PlainHTTPReachesNoOtherHostAndNoRegistry(t *testing.T) {
	t.Parallel()
	cfg := allow("web.test:80", "web.test:8080", "index.test", "index.test:8081")
	cfg.Filter, cfg.Secret = onlyHosts{"index.test"}, []byte("a secret of the fleet")
	get := func(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }
	for _, c := range []struct{ target, sent, rule string }{
		{"web.test:80", get("web.test"), ""},
		{"web.test:80", get("index.test"), "host_header"},
		{"web.test:8080", get("site.test"), ""},
		{"index.test:8081", get("index.test:8081"), "https_only"},
		{"index.test:8081", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "https_only"},
		{"index.test:8081", "SSH-2.0-client\r\n", ""},
	} {
		r := newRig(t, cfg, listen(t, echo))
		conn := r.connect(c.target, 200)
		must(io.WriteString(conn, c.sent))
		_ = conn.CloseWrite()
		want := c.sent
		if c.rule != "" {
			want = ""
			r.wantRecord("deny", c.rule)
		}
		if got, _ := io.ReadAll(conn.in); string(got) != want {
			t.Errorf("%s echoed %q of %q, want %q", c.target, got, c.sent, want)
		}
	}
}

func TestServe_ANarrowedNetworkEndsAnOpenTunnel(t *testing.T) {
	t.Parallel()
	r := newRig(t, allow("db.test:5432"), listen(t, echo))
	var narrowed atomic.Bool
	r.Narrowed = func() ([]string, bool) { return nil, narrowed.Load() }
	conn := r.connect("db.test:5432", 200)
	narrowed.Store(true)
	if _, err := io.Copy(io.Discard, conn); err != nil {
		t.Errorf("the tunnel did not end: %v", err)
	}
	r.wantRecord("deny", "terms")
}
