package egress_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// echoSocket returns each message with the key in place of "KEY". It would compress if asked, and its frames are small.
func echoSocket(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("X-Key")
	upgrader := websocket.Upgrader{EnableCompression: true, WriteBufferSize: 7, Subprotocols: []string{"chat"}}
	conn, err := upgrader.Upgrade(w, r, http.Header{"X-Echo": {secret}})
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		kind, message, err := conn.ReadMessage()
		if err != nil {
			return
		}
		if string(message) == "bye" {
			_ = conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.ClosePolicyViolation, key))
			return
		}
		frames, err := conn.NextWriter(kind)
		if err != nil {
			return
		}
		for _, b := range []byte(strings.ReplaceAll(string(message), "KEY", key)) {
			_, _ = frames.Write([]byte{b})
		}
		_ = frames.Close()
	}
}

func (r *rig) dialSocket() (*websocket.Conn, *http.Response) {
	r.t.Helper()
	dialer := websocket.Dialer{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.proxy}), TLSClientConfig: trusting(r.Roots(), "api.test"),
		EnableCompression: true, Subprotocols: []string{"chat"}, HandshakeTimeout: patience,
	}
	conn, reply, err := dialer.Dial("wss://api.test/", http.Header{"X-Key": {"own"}})
	if err != nil {
		r.t.Fatalf("open a WebSocket: %v, %v", reply, err)
	}
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	return conn, reply
}

func converse(conn *websocket.Conn, message string) (string, error) {
	if err := conn.WriteMessage(websocket.TextMessage, []byte(message)); err != nil {
		return "", err
	}
	_, got, err := conn.ReadMessage()
	return string(got), err
}

func TestWebSocket_HasTheCredentialAndNeverShowsIt(t *testing.T) {
	t.Parallel()
	in := inspectOver(t, 2, echoSocket, nil)
	must(in.client().RoundTrip(newRequest(t, http.MethodGet, "/", nil))).Body.Close() // so there is an HTTP/2 connection that must not be used
	conn, reply := in.dialSocket()
	if reply.Header.Get("X-Echo") != stars || conn.Subprotocol() != "chat" || reply.Header.Get("Sec-Websocket-Extensions") != "" {
		t.Errorf("header = %v, want the echo masked, the subprotocol and no extension", reply.Header)
	}
	// The one that ends as the secret begins must not wait for more.
	for _, message := range []string{"hello", "", "<KEY>", "KEYKEY", "ends in " + secret[:6], strings.Repeat("é KEY", 200)} {
		if got, err := converse(conn, message); got != strings.ReplaceAll(message, "KEY", stars) || err != nil {
			t.Errorf("%.20q came back as %.60q, %v", message, got, err)
		}
	}
	if _, err := converse(conn, "bye"); !websocket.IsCloseError(err, websocket.ClosePolicyViolation) || !strings.HasSuffix(err.Error(), stars) {
		t.Errorf("the end = %v, want the origin's status, and its reason masked", err)
	}
	conn.Close()
	if got := in.wantRecord("allow", "api.test"); got.Lane != "inspected" {
		t.Errorf("record = %+v, want the inspected lane", got)
	}
	in.wantNotice("the echoes", wire.NoticeSecretMasked)
}

func TestWebSocket_GetsNoCredentialOffItsPaths(t *testing.T) {
	t.Parallel()
	in := inspect(t, echoSocket, func(_ *egress.Config, c *egress.Credential) { c.Paths = []string{"/v1"} })
	conn, _ := in.dialSocket()
	if got, err := converse(conn, "<KEY>"); got != "<>" || err != nil {
		t.Errorf("the origin's key = %q, %v, want none", got, err)
	}
}

// passAll is a filter that would let anything through.
type passAll struct{}

func (passAll) Hosts() []string { return []string{"api.test"} }

func (passAll) Wrap(next http.RoundTripper, _ func(egress.Package)) http.RoundTripper { return next }

func TestUpgrade_IsRefusedIfItCannotBeMaskedOrWouldBypassARule(t *testing.T) {
	t.Parallel()
	const upgrade, toSocket = "Connection: Upgrade", "Upgrade: websocket"
	in := inspect(t, nil, nil)
	in.wantRefused("inspection", 403, "GET /", upgrade, "Upgrade: SPDY/3.1")
	in.wantRefused("inspection", 403, "GET /", upgrade, toSocket, "Upgrade: h2c")
	in.wantRefused("inspection", 403, "POST /", upgrade, toSocket)
	in.wantNotice("another protocol", wire.NoticeEgressDenied)
	for _, in := range []*inspection{downloading(t, nil), inspect(t, nil, func(c *egress.Config, _ *egress.Credential) { c.Filter = passAll{} })} {
		in.wantRefused("inspection", 403, "GET /", upgrade, toSocket)
		in.wantNotice("a host with rules", wire.NoticeEgressDenied)
	}

	in = inspect(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\n%s\r\n\r\n%s", must(url.QueryUnescape(r.URL.RawQuery)), secret)
	}, nil)
	for granted, want := range map[string]int{toSocket + "\r\nSec-WebSocket-Extensions: permessage-deflate": 403, "Upgrade: other": 502} {
		if status, text := in.send("GET /?"+url.QueryEscape(granted), upgrade, toSocket); status != want || strings.Contains(text, secret) {
			t.Errorf("granting %q = %d %q, want %d", granted, status, text, want)
		}
	}
	if status, text := in.send("GET /?" + url.QueryEscape(toSocket)); status != http.StatusBadGateway {
		t.Errorf("an upgrade that was not asked for = %d %q, want 502", status, text)
	}
}

func TestWebSocket_IsBrokenOffAtAShortSecretOrPastTheLimit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ key, message, rule string }{
		{"short", "KEY", "credentials"},
		{secret, strings.Repeat("x", 1001), "body_limit"},
		{secret, strings.Repeat("KEY", 100), "body_limit"},
	} {
		in := inspect(t, echoSocket, func(c *egress.Config, _ *egress.Credential) { c.Limits.BodyBytes = 1000 })
		in.store(c.key)
		conn, _ := in.dialSocket()
		if got, err := converse(conn, c.message); err == nil {
			t.Errorf("%.20q came back as %.20q", c.message, got)
		}
		in.wantRecord("deny", c.rule)
	}
}
