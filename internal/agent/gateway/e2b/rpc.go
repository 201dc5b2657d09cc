package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
)

type sandboxKey struct{}

var rpcOptions = connect.WithHandlerOptions(connect.WithCodec(e2bapi.Codec{Strict: true}), connect.WithReadMaxBytes(maxBodyBytes), connect.WithCompressMinBytes(maxBodyBytes))

func (g *router) serveRPC(procedure string, handler http.Handler) {
	g.withToken("POST "+procedure, func(w http.ResponseWriter, r *http.Request, s *sandbox) error {
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), sandboxKey{}, s)))
		return nil
	})
}

func unary[In, Out any](g *router, procedure string, answer func(context.Context, *sandbox, *In) (*Out, error)) {
	g.serveRPC(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, in *In) (*Out, error) {
		out, err := answer(ctx, ctx.Value(sandboxKey{}).(*sandbox), in)
		return out, asRPCError(err)
	}, rpcOptions))
}

func streaming[In, Out any](g *router, procedure string, answer func(context.Context, *sandbox, *In, *stream[Out]) error) {
	g.serveRPC(procedure, connect.NewServerStreamHandler(procedure, func(ctx context.Context, in *connect.Request[In], out *connect.ServerStream[Out]) error {
		seconds, _ := strconv.ParseUint(in.Header().Get("Keepalive-Ping-Interval"), 10, 16)
		s := &stream[Out]{write: out.Send, interval: cmp.Or(time.Duration(seconds)*time.Second, time.Minute)}
		defer s.close()
		return asRPCError(answer(ctx, ctx.Value(sandboxKey{}).(*sandbox), in.Msg, s))
	}, rpcOptions))
}

var rpcCodes = map[int]connect.Code{
	http.StatusBadRequest: connect.CodeInvalidArgument, http.StatusRequestEntityTooLarge: connect.CodeInvalidArgument, http.StatusUnauthorized: connect.CodeUnauthenticated,
	http.StatusForbidden: connect.CodePermissionDenied, http.StatusNotFound: connect.CodeNotFound, http.StatusConflict: connect.CodeAlreadyExists,
	http.StatusNotImplemented:  connect.CodeUnimplemented,
	http.StatusTooManyRequests: connect.CodeResourceExhausted, http.StatusInsufficientStorage: connect.CodeResourceExhausted, http.StatusGatewayTimeout: connect.CodeDeadlineExceeded,
}

func asRPCError(err error) error {
	if err == nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return err
	}
	return connect.NewError(cmp.Or(rpcCodes[asFailure(err).Code], connect.CodeInternal), err)
}

// A stream takes messages from several goroutines, and none once its handler has returned.
type stream[Message any] struct {
	write    func(*Message) error
	interval time.Duration

	mu     sync.Mutex
	closed bool
	timer  *time.Timer
}

func (s *stream[Message]) send(m Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return context.Canceled
	}
	if s.timer != nil {
		s.timer.Reset(s.interval)
	}
	return s.write(&m)
}

// keepAlive sends m after each interval of silence.
func (s *stream[Message]) keepAlive(m Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(s.interval, func() { _ = s.send(m) })
}

func (s *stream[Message]) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.timer != nil {
		s.timer.Stop()
	}
}

// A sink is an io.Writer of a function.
type sink func(p []byte) error

func (s sink) Write(p []byte) (int, error) {
	if err := s(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
