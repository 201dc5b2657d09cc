package egress_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// echoCall returns each message with the key in place of "KEY", and puts the key in all metadata.
func echoCall(_ any, call grpc.ServerStream) error {
	key := strings.Join(metadata.ValueFromIncomingContext(call.Context(), "x-key"), ",")
	echoes := metadata.Pairs("echo", key, "echo-bin", "\x00"+key)
	call.SetTrailer(echoes)
	for first := true; ; first = false {
		var message wrapperspb.StringValue
		if err := call.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if message.Value == "fail" {
			return must(status.New(codes.NotFound, "no "+key).WithDetails(wrapperspb.String(key))).Err()
		}
		if first {
			_ = call.SetHeader(echoes)
		}
		if err := call.SendMsg(wrapperspb.String(strings.ReplaceAll(message.Value, "KEY", key))); err != nil {
			return err
		}
	}
}

func inspectGRPC(t *testing.T, change configChange) *inspection {
	ca := testregistry.NewCA(t)
	server := grpc.NewServer(grpc.UnknownServiceHandler(echoCall),
		grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{ca.Certificate(t, "api.test")}})))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }() // until Stop
	t.Cleanup(server.Stop)
	return inspectAt(t, listener.Addr().String(), ca.PEM(), change)
}

func (r *rig) dialGRPC() *grpc.ClientConn {
	conns := make(chan net.Conn, 1)
	conns <- r.connect("api.test:443", http.StatusOK)
	conn := must(grpc.NewClient("passthrough:///api.test:443", grpc.WithTransportCredentials(credentials.NewTLS(trusting(r.Roots(), ""))),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case conn := <-conns:
				return conn, nil
			default:
				return nil, errors.New("the connection was lost")
			}
		})))
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

func callContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, "x-key", "own")
}

type chat struct{ grpc.ClientStream }

func openChat(t *testing.T, conn *grpc.ClientConn, options ...grpc.CallOption) chat {
	return chat{must(conn.NewStream(callContext(t), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test.Echo/Chat", options...))}
}

func (c chat) receive() (string, error) {
	var message wrapperspb.StringValue
	err := c.RecvMsg(&message)
	return message.Value, err
}

func (c chat) converse(message string) (string, error) {
	if err := c.SendMsg(wrapperspb.String(message)); err != nil {
		return "", err
	}
	return c.receive()
}

func wantMaskedMetadata(t *testing.T, got metadata.MD) {
	t.Helper()
	if strings.Join(got["echo"], ",") != stars || strings.Join(got["echo-bin"], ",") != "\x00"+stars {
		t.Errorf("metadata = %q, want both echoes masked", got)
	}
}

func wantMaskedStatus(t *testing.T, err error) {
	t.Helper()
	got := status.Convert(err)
	if got.Code() != codes.NotFound || got.Message() != "no "+stars || len(got.Details()) != 1 || got.Details()[0].(*wrapperspb.StringValue).Value != stars {
		t.Errorf("status = %v with %v, want the origin's, masked", err, got.Details())
	}
}

func TestGRPC_AUnaryCallHasTheCredentialAndNeverShowsIt(t *testing.T) {
	t.Parallel()
	in := inspectGRPC(t, nil)
	conn := in.dialGRPC()
	var got wrapperspb.StringValue
	var header, trailer metadata.MD
	err := conn.Invoke(callContext(t), "/test.Echo/Say", wrapperspb.String("<KEY>"), &got, grpc.Header(&header), grpc.Trailer(&trailer))
	if err != nil || got.Value != "<"+stars+">" {
		t.Errorf("the reply = %q, %v, want the key masked", got.Value, err)
	}
	wantMaskedMetadata(t, header)
	wantMaskedMetadata(t, trailer)
	// This reply is one frame. A flush that raced with its end would cut it in two.
	for range 50 {
		wantMaskedStatus(t, conn.Invoke(callContext(t), "/test.Echo/Say", wrapperspb.String("fail"), &got))
	}
	in.wantNotice("the echoes", wire.NoticeSecretMasked)

	in.store("")
	if err := conn.Invoke(callContext(t), "/test.Echo/Say", wrapperspb.String(""), &got); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a denied call = %v, want PermissionDenied", err)
	}
	in.wantNotice("the denial", wire.NoticeEgressDenied)
}

func TestGRPC_AStreamGoesTurnByTurn(t *testing.T) {
	t.Parallel()
	conn := inspectGRPC(t, nil).dialGRPC()
	for _, options := range [][]grpc.CallOption{nil, {grpc.UseCompressor(gzip.Name)}} {
		chat := openChat(t, conn, options...)
		// The one that ends as the secret begins must not wait for more.
		for _, message := range []string{"hello", "", "<KEY>", "ends in " + secret[:6], strings.Repeat("KEY and more ", 20000)} {
			if got, err := chat.converse(message); got != strings.ReplaceAll(message, "KEY", stars) || err != nil {
				t.Fatalf("%.20q came back as %.60q, %v", message, got, err)
			}
		}
		// The origin ends it while the client could still send.
		_, err := chat.converse("fail")
		wantMaskedStatus(t, err)
		wantMaskedMetadata(t, chat.Trailer())
	}
}

func TestGRPC_MessagesThatCannotBeSearchedAreRefused(t *testing.T) {
	t.Parallel()
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/"+r.URL.Path[1:])
		w.Header().Set("Grpc-Encoding", r.URL.RawQuery)
		_, _ = io.WriteString(w, "\x01\x00\x00\x00\x04oops")
	}, nil)
	for _, target := range []string{"/grpc?snappy", "/grpc-web-text?gzip", "/grpc+proto?gzip", "/grpc-web", "/connect+json"} {
		reply, got, err := in.exchange("POST "+target, "", http.Header{"Grpc-Accept-Encoding": {"snappy"}})
		if strings.Contains(got, "oops") || err == nil && reply.StatusCode != http.StatusForbidden {
			t.Errorf("%s = %d %q, %v, want it refused", target, reply.StatusCode, got, err)
		}
		if offered := (<-in.seen).Get("Grpc-Accept-Encoding"); offered != "identity" {
			t.Errorf("the origin was offered %q", offered)
		}
		in.wantNotice(target, wire.NoticeEgressDenied)
	}
}
