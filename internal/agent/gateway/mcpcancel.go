package gateway

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/mcp"
	"github.com/sandyard-project/sandyard/pkg/client"
)

// An mcpClient is the sender of a request. Each numbers its own calls.
type mcpClient struct {
	agent             *client.Client
	user, session, id string
}

type callKey struct {
	sender mcpClient
	id     jsonrpc.ID
}

// openCalls are the tool calls that this gateway is serving. Up to MCP 2025-11-25, a client
// cancels one with another HTTP request, which has a server of its own that knows nothing of the call.
type openCalls struct {
	cancels sync.Map // from callKey to *context.CancelFunc
}

// serve applies a request's cancellations and passes it to next, which uses server.
func (o *openCalls) serve(w http.ResponseWriter, r *http.Request, next http.Handler, server *sdk.Server, sender mcpClient, messages []*jsonrpc.Request) {
	for _, message := range messages {
		if cancel, open := o.cancels.Load(callKey{sender, mcp.CancelledID(message)}); open {
			(*cancel.(*context.CancelFunc))()
		}
	}
	// The SDK does not tell a tool which call it serves, so one of several in a batch cannot be cancelled.
	calls := slices.DeleteFunc(slices.Clone(messages), func(m *jsonrpc.Request) bool { return !m.IsCall() })
	if len(calls) != 1 || calls[0].Method != "tools/call" {
		next.ServeHTTP(w, r)
		return
	}

	// This does not end with the request, since in those versions a lost connection cancels nothing.
	cancelled, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	key := callKey{sender, calls[0].ID}
	o.cancels.Store(key, &cancel)
	defer o.cancels.CompareAndDelete(key, &cancel)
	server.AddReceivingMiddleware(endWith(cancelled))
	next.ServeHTTP(&muteWriter{w, cancelled.Err}, r)
}

// endWith cancels what a server does when another context ends.
func endWith(other context.Context) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stop := context.AfterFunc(other, cancel)
			defer stop()
			return next(ctx, method, request)
		}
	}
}

// A muteWriter drops what is written once its call has been cancelled, so that the stream ends with no response.
type muteWriter struct {
	http.ResponseWriter
	cancelled func() error
}

func (m *muteWriter) Write(p []byte) (int, error) {
	if m.cancelled() != nil {
		return len(p), nil //nolint:nilerr // nobody waits for it
	}
	return m.ResponseWriter.Write(p)
}

// Unwrap lets the SDK flush.
func (m *muteWriter) Unwrap() http.ResponseWriter { return m.ResponseWriter }
