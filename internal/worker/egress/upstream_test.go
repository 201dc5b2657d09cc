package egress_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// mockProxy connects nowhere. It refuses port 22, and else says down the tunnel what it was asked.
func mockProxy(w http.ResponseWriter, r *http.Request) {
	if r.URL.Port() == "22" {
		http.Error(w, secret, http.StatusProxyAuthRequired)
		return
	}
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n\r\n%s %s %s", r.Method, r.RequestURI, r.Header.Get("Proxy-Authorization"))
		conn.Close()
	}
}

func TestUpstream_GetsTheCheckedAddressOrAListedName(t *testing.T) {
	t.Parallel()
	plain := httptest.NewServer(http.HandlerFunc(mockProxy))
	t.Cleanup(plain.Close)
	secure, root := serveTLS(t, mockProxy)
	for scheme, mock := range map[string]string{"http": plain.Listener.Addr().String(), "https": secure} {
		cfg := allow("listed.invalid")
		cfg.Mode, cfg.ExtraRoots, cfg.UpstreamProxy = egress.AllowAny, root, must(url.Parse(scheme+"://u:p@localhost:3128"))
		r := newRig(t, cfg, mock)
		for host, target := range map[string]string{"api.test": publicIP, "listed.invalid": "listed.invalid"} {
			got, _ := io.ReadAll(r.connect(host, 200))
			if want := "CONNECT " + target + ":443 Basic dTpw"; string(got) != want {
				t.Errorf("%s: the proxy got %q, want %q", scheme, got, want)
			}
		}
		for host, rule := range map[string]string{"unlisted.invalid": "upstream_proxy", "10.0.0.1": "network_allow_private"} {
			r.connect(host, 403)
			r.wantRecord("deny", rule)
		}
		r.wantNoted(&r.dialled, "127.0.0.1:3128", "127.0.0.1:3128")
		r.connect("api.test:22", 502)
		if got, want := r.wantRecord("unreachable", "network_egress").Reason, "the upstream proxy: it answered 407, so the login in egress.upstream_proxy is missing or wrong"; got != want {
			t.Errorf("%s: reason = %q, want %q", scheme, got, want)
		}
	}
	newRig(t, egress.Config{Mode: egress.AllowAny, UpstreamProxy: must(url.Parse("https://proxy.test"))}, secure).connect("api.test", 502)
}
