package egress_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestFault_GivesANoticeWithItsCauseInEitherLane(t *testing.T) {
	t.Parallel()
	proxy := listen(t, func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, "HTTP/1.1 407 Log in\r\nContent-Length: 0\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	for want, change := range map[string]configChange{
		"407, so the login in egress.upstream_proxy is missing or wrong. Trying again can help only once": func(c *egress.Config, _ *egress.Credential) {
			c.UpstreamProxy = must(url.Parse("http://user:s3cr3t@proxy.test"))
			c.Dial = func(context.Context, netip.AddrPort) (net.Conn, error) { return net.Dial("tcp", proxy) }
		},
		"connection refused. Trying again may help.": func(c *egress.Config, _ *egress.Credential) {
			c.Dial = func(context.Context, netip.AddrPort) (net.Conn, error) { return nil, syscall.ECONNREFUSED }
		},
	} {
		in := inspect(t, nil, change)
		if status, text := in.send("GET /"); status != http.StatusBadGateway || !strings.Contains(text, want) {
			t.Errorf("the reply = %d %q, want 502 with %q", status, text, want)
		}
		in.connect("other.test:443", http.StatusBadGateway)
		notices := in.endJob()
		if len(notices) != 2 {
			t.Fatalf("notices = %v, want one for each host", notices)
		}
		for i, host := range []string{"api.test", "other.test"} {
			if n := notices[i]; n.Code != wire.NoticeEgressFailed || !strings.HasPrefix(n.Message, host) || !strings.Contains(n.Message, want) {
				t.Errorf("notice = %v, want egress_failed for %s with %q", n, host, want)
			}
		}
	}
}

func TestFault_OfTheClientGivesNoNotice(t *testing.T) {
	t.Parallel()
	in := inspect(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, nil)
	in.connect("api.test:443", http.StatusOK).Close()
	in.wantRecord("unreachable", "api.test")

	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		<-in.seen
		giveUp()
	}()
	if _, err := in.client().RoundTrip(newRequest(t, http.MethodGet, "/", nil).WithContext(ctx)); err == nil {
		t.Fatal("the request was answered")
	}
	in.wantRecord("unreachable", "api.test")
	in.wantNotice("giving up", "")
}
