package egress_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestServe_TakesOnlyAWellFormedConnect(t *testing.T) {
	t.Parallel()
	r := newRig(t, egress.Config{Mode: egress.AllowAny, Limits: egress.Limits{HeaderBytes: 100}}, listen(t, echo))
	padded := func(size int) string {
		const line = "CONNECT api.test:443 HTTP/1.1\r\nX: "
		return line + strings.Repeat("x", size-len(line)-len("\r\n\r\n"))
	}
	for _, c := range []struct {
		text, rule string
		status     int
	}{
		{"GET http://api.test/ HTTP/1.1", "https_only", 405},
		{"POST https://api.test/ HTTP/1.1", "https_only", 405},
		{"connect api.test:443 HTTP/1.1", "https_only", 405},
		{"PRI * HTTP/2.0", "malformed_request", 400},
		{"CONNECT user@api.test:443 HTTP/1.1", "malformed_request", 400},
		{"CONNECT api.test:0 HTTP/1.1", "malformed_request", 400},
		{padded(101), "header_limit", 431},
	} {
		r.ask(c.text+"\r\n\r\n", c.status)
		r.wantRecord("deny", c.rule)
	}
	r.wantNoted(&r.resolved)
	r.ask(padded(100)+"\r\n\r\n", 200)
}

func TestServe_JudgesAHostBeforeResolvingIt(t *testing.T) {
	t.Parallel()
	mock := listen(t, echo)
	list := allow("api.test", "*.wild.test", "db.test:5432", "*.ports.test:8443")
	list.Allow = append(list.Allow, egress.Allowed{Host: "mirror.test", Rule: "registries"})
	open := egress.Config{Mode: egress.AllowAny, Withheld: map[string]string{"kept.test": "strict is set"}}
	for _, c := range []struct {
		cfg                    egress.Config
		target, decision, rule string
	}{
		{egress.Config{Allow: list.Allow}, "api.test:443", "deny", "network_egress"},
		{list, "api.test:443", "allow", "api.test"},
		{list, "API.Test.:443", "allow", "api.test"},
		{list, "api.test:444", "deny", "network_allow"},
		{list, "sub.api.test:443", "deny", "network_allow"},
		{list, "api.test.other.test:443", "deny", "network_allow"},
		{list, "a.wild.test:443", "allow", "*.wild.test"},
		{list, "a.b.wild.test:443", "allow", "*.wild.test"},
		{list, "wild.test:443", "deny", "network_allow"},
		{list, "notwild.test:443", "deny", "network_allow"},
		{list, "a.wild.test:22", "deny", "network_allow"},
		{list, "db.test:5432", "allow", "db.test:5432"},
		{list, "db.test:443", "deny", "network_allow"},
		{list, "a.ports.test:8443", "allow", "*.ports.test:8443"},
		{list, "mirror.test:443", "allow", "registries"},
		{list, publicIP + ":443", "deny", "network_allow"},
		{allow(egress.GitHubHosts()...), "api.github.com:443", "deny", "network_allow"},
		{open, "any.test:22", "allow", "network_egress"},
		{open, "kept.test:443", "deny", "withheld"},
	} {
		t.Run(c.target, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.cfg, mock)
			if c.decision == "allow" {
				r.connect(c.target, 200).Close()
			} else {
				r.connect(c.target, 403)
				r.wantNoted(&r.resolved)
			}
			r.wantRecord(c.decision, c.rule)
		})
	}
}

func TestServe_ChecksEveryAddressAndDialsWhatItChecked(t *testing.T) {
	t.Parallel()
	const private, special = "network_allow_private", "special_address"
	mock, everything := listen(t, echo), "0.0.0.0/0 ::/0"
	for _, c := range []struct{ target, answers, listed, rule, dialled string }{
		{answers: "11.0.0.2 11.0.0.3", dialled: "11.0.0.2:443"},
		{answers: "2600::1", dialled: "[2600::1]:443"},
		{answers: "10.1.0.1", rule: private},
		{answers: "10.1.0.1", listed: "10.1.0.0/16", dialled: "10.1.0.1:443"},
		{answers: "10.2.0.0", listed: "10.1.0.0/16", rule: private},
		{answers: "::1", listed: "127.0.0.0/8", rule: private},
		{answers: "11.0.0.2 127.0.0.1", rule: private},
		{answers: "169.254.169.254 11.0.0.2", rule: special},
		{answers: "11.0.0.2 fd00:ec2::254", listed: everything, rule: special},
		{answers: "169.254.169.254", listed: everything, rule: special},
		{answers: "::ffff:169.254.169.254", listed: everything, rule: special},
		{answers: "64:ff9b::a9fe:a9fe", listed: everything, rule: special},
		{answers: "2002:a9fe:a9fe::", listed: everything, rule: special},
		{target: "0xa9fea9fe:443", listed: everything, rule: special},
		{target: "[::ffff:7f00:1]:443", listed: everything, rule: special},
		{target: "127.1:443", rule: private},
		{target: "a.localhost:443", rule: private},
		{target: "localhost:8443", listed: "127.0.0.1/32", dialled: "127.0.0.1:8443"},
	} {
		t.Run(c.target+c.answers, func(t *testing.T) {
			t.Parallel()
			cfg := egress.Config{Mode: egress.AllowAny, AllowPrivate: ranges(strings.Fields(c.listed)...)}
			r := newRig(t, cfg, mock, strings.Fields(c.answers)...)
			if target := cmp.Or(c.target, "api.test:443"); c.rule == "" {
				r.connect(target, 200)
			} else {
				r.connect(target, 403)
				r.wantRecord("deny", c.rule)
			}
			r.wantNoted(&r.dialled, strings.Fields(c.dialled)...)
			if c.target == "" {
				r.wantNoted(&r.resolved, "api.test")
			} else {
				r.wantNoted(&r.resolved)
			}
		})
	}
}

func TestServe_TriesTheNextAddressWhenOneIsSilent(t *testing.T) {
	t.Parallel()
	mock, cfg := listen(t, echo), allow("api.test", "gone.invalid")
	cfg.Limits.Dial = 100 * time.Millisecond
	cfg.Dial = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		if to.Addr().Is6() {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return net.Dial("tcp", mock)
	}
	newRig(t, cfg, mock, "2600::1", publicIP).connect("api.test:443", 200)
	r := newRig(t, cfg, mock, "2600::1")
	for host, reason := range map[string]string{"api.test": "timed out", "gone.invalid": "the name does not resolve"} {
		r.connect(host, 502)
		if got := r.wantRecord("unreachable", host).Reason; got != reason {
			t.Errorf("%s: reason = %q, want %q", host, got, reason)
		}
	}
}

func TestTunnel_HoldsTLSToTheHostThatWasAskedFor(t *testing.T) {
	t.Parallel()
	mock, root := serveTLS(t, http.NotFound)
	r := newRig(t, allow("api.test", "other.test"), mock)
	if err := tls.Client(r.connect("api.test:443", 200), trusting(root, "api.test")).Handshake(); err != nil {
		t.Errorf("the origin's own certificate did not come through: %v", err)
	}
	for _, name := range []string{"other.test", "127.0.0.1"} { // an address is sent as no name
		if tls.Client(r.connect("api.test:443", 200), trusting(root, name)).Handshake() == nil {
			t.Errorf("the server name %s got through", name)
		}
		r.wantRecord("deny", "server_name")
	}
}

func TestTunnel_IsAuditedWithBytesEachWay(t *testing.T) {
	t.Parallel()
	r := newRig(t, allow("db.test:5432"), listen(t, func(conn *net.TCPConn) {
		fmt.Fprintf(conn, "got %s", must(io.ReadAll(conn)))
	}))
	conn := r.ask("CONNECT db.test:5432 HTTP/1.1\r\n\r\nearly", 200)
	_ = conn.CloseWrite()
	if got := string(must(io.ReadAll(conn))); got != "got early" {
		t.Errorf("reply = %q, want %q", got, "got early")
	}
	want := record{Decision: "allow", Host: "db.test", Port: 5432, Rule: "db.test:5432", Lane: "tunnel", Sent: 5, Received: 9}
	if got := r.wantRecord("allow", want.Rule); got != want {
		t.Errorf("record = %+v, want %+v", got, want)
	}
}

func TestBeginJob_CollectsAFewDistinctDenials(t *testing.T) {
	t.Parallel()
	r := newRig(t, allow(), "")
	r.connect("before.test", 403)
	end, endSibling := r.BeginJob(), r.sibling().BeginJob()
	for _, i := range []int{0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9} {
		r.connect(fmt.Sprintf("h%d.test", i), 403)
	}
	got := end()
	if len(got) != 9 || got[1].Code != wire.NoticeEgressDenied ||
		!strings.Contains(got[1].Message, "h1.test was denied by the rule network_allow") || !strings.HasSuffix(got[8].Message, ": 2.") {
		t.Errorf("notices = %v, want h0 to h7 and a count of 2", got)
	}
	if got := endSibling(); got != nil {
		t.Errorf("another scope's notices = %v, want none", got)
	}
}

func TestLimits_ConnectionsAreCountedForEachScope(t *testing.T) {
	t.Parallel()
	r := newRig(t, egress.Config{Mode: egress.AllowAny, Limits: egress.Limits{Connections: 2}}, listen(t, echo))
	for _, status := range []int{200, 200, 429} {
		r.connect("api.test", status)
	}
	r.wantRecord("deny", "connection_limit")
	r.sibling().connect("api.test", 200)
}

func TestLimits_EndAConnectionThatStalls(t *testing.T) {
	t.Parallel()
	const soon, connect = 100 * time.Millisecond, "CONNECT api.test HTTP/1.1\r\n"
	for name, c := range map[string]struct {
		limits egress.Limits
		text   string
	}{
		"in its request": {egress.Limits{Handshake: soon}, connect},
		"in its hello":   {egress.Limits{Handshake: soon}, connect + "\r\n\x16\x03\x01\x01\x00\x01"},
		"later":          {egress.Limits{Idle: soon}, connect + "\r\nhello"},
	} {
		r := newRig(t, egress.Config{Mode: egress.AllowAny, Limits: c.limits}, listen(t, echo))
		if _, err := io.ReadAll(r.open(c.text)); err != nil {
			t.Errorf("stalled %s: %v, want it closed", name, err)
		}
	}
}
