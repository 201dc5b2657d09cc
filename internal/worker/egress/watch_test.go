package egress_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

func TestStream_EndsWithWhatAllowedIt(t *testing.T) {
	t.Parallel()
	// Each returns what ends the stream.
	causes := map[string]struct {
		rule    string
		prepare func(in *inspection, session *held) (end func())
	}{
		"the network is narrowed": {"terms", func(in *inspection, _ *held) func() {
			var narrowed atomic.Bool
			in.Narrowed = func() ([]string, bool) { return []string{"other.test"}, narrowed.Load() }
			return func() { narrowed.Store(true) }
		}},
		"the network is revoked": {"", func(in *inspection, _ *held) func() {
			ctx, revoke := context.WithCancel(in.t.Context())
			in.proxy = listen(in.t, func(conn *net.TCPConn) { in.Serve(ctx, stream{conn}) })
			return revoke
		}},
		"the credential is removed": {"credentials", func(_ *inspection, session *held) func() { return func() { session.value.Store(nil) } }},
		"the last job ends":         {"credentials", func(in *inspection, _ *held) func() { return func() { in.endJob() } }},
	}
	fromSession := func(_ *egress.Config, c *egress.Credential) {
		c.Name, c.From, c.ValueFile = "api", egress.FromSession, ""
	}
	// Each opens a stream, and returns what waits for its next message.
	protocols := map[string]func(t *testing.T) (in *inspection, open func() (receive func() error)){
		"WebSocket": func(t *testing.T) (*inspection, func() func() error) {
			in := inspect(t, echoSocket, fromSession)
			return in, func() func() error {
				conn, _ := in.dialSocket()
				must(converse(conn, "hello"))
				return func() error { _, _, err := conn.ReadMessage(); return err }
			}
		},
		"gRPC": func(t *testing.T) (*inspection, func() func() error) {
			in := inspectGRPC(t, fromSession)
			return in, func() func() error {
				chat := openChat(t, in.dialGRPC())
				must(chat.converse("hello"))
				return func() error { _, err := chat.receive(); return err }
			}
		},
	}
	for protocol, start := range protocols {
		for name, cause := range causes {
			t.Run(protocol+" when "+name, func(t *testing.T) {
				t.Parallel()
				in, open := start(t)
				session := &held{}
				session.value.Store(new(secret))
				in.SessionCredentials = session
				end := cause.prepare(in, session)
				receive := open()
				end()
				if err := receive(); err == nil || strings.Contains(err.Error(), "timeout") || strings.Contains(err.Error(), "deadline") {
					t.Fatalf("the stream gave %v, want it broken off", err)
				}
				if cause.rule != "" {
					in.wantRecord("deny", cause.rule)
				}
			})
		}
	}
}
