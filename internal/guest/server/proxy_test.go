package server_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

const timeout = 20 * time.Second

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// tunnelTo opens a tunnel through a guest and a broker to a mock origin. freed is closed when the broker has let go of it.
func tunnelTo(t *testing.T, origin func(net.Conn)) (job *net.TCPConn, freed <-chan struct{}) {
	proxy, mock := listen(t), listen(t)
	go func() {
		if conn, err := mock.Accept(); err == nil {
			defer conn.Close()
			origin(conn)
		}
	}()
	broker, err := egress.New(egress.Config{
		Mode: egress.AllowAny, AllowPrivate: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
		Dial: func(context.Context, netip.AddrPort) (net.Conn, error) { return net.Dial("tcp", mock.Addr().String()) },
	})
	if err != nil {
		t.Fatal(err)
	}
	s := server.New(server.Options{Workspace: t.TempDir(), Linger: time.Hour})
	s.ListenOn(proxy)
	c, err := client.Attach(t.Context(), connect(s), 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	served := make(chan struct{})
	if err := c.Broker(t.Context(), stream.Egress{}, func(ctx context.Context, conn net.Conn) {
		defer close(served)
		broker.Scope(egress.ScopeOptions{Log: zerolog.Nop()}).Serve(ctx, conn)
	}, nil); err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("tcp", proxy.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(timeout))
	_, _ = io.WriteString(conn, "CONNECT origin.localhost:443 HTTP/1.1\r\n\r\n")
	return conn.(*net.TCPConn), served
}

func TestProxy_AnAbortedDownloadFreesTheBroker(t *testing.T) {
	t.Parallel()
	for _, halfClosed := range []bool{false, true} {
		job, freed := tunnelTo(t, func(conn net.Conn) { // endless, and deaf to a half-close
			for chunk := make([]byte, 64<<10); ; {
				if _, err := conn.Write(chunk); err != nil {
					return
				}
			}
		})
		if halfClosed {
			_ = job.CloseWrite()
		}
		if _, err := io.CopyN(io.Discard, job, 1<<20); err != nil {
			t.Fatal(err)
		}
		job.Close()
		select {
		case <-freed:
		case <-time.After(timeout):
			t.Errorf("half-closed first = %t: the broker still holds the connection", halfClosed)
		}
	}
}

func TestProxy_AHalfClosedClientGetsItsWholeReply(t *testing.T) {
	t.Parallel()
	reply := bytes.Repeat([]byte("reply"), 1<<20)
	job, _ := tunnelTo(t, func(conn net.Conn) {
		_, _ = io.Copy(io.Discard, conn)
		_, _ = conn.Write(reply)
	})
	_ = job.CloseWrite()
	if got, err := io.ReadAll(job); err != nil || !bytes.HasSuffix(got, reply) {
		t.Errorf("read %d bytes, %v, want all %d", len(got), err, len(reply))
	}
}
