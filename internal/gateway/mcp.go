package gateway

import (
	"context"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/mcp"
)

// The headers that do for /mcp what --session and --profile do for `submit mcp`.
const (
	headerSession = "Sandyard-Session"
	headerProfile = "Sandyard-Profile"
)

type callerKey struct{}

// routeMCP makes a server for each request, so that any gateway can answer the next.
func (g *gateway) routeMCP() {
	handler := sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
		c := r.Context().Value(callerKey{}).(caller)
		return mcp.NewServer(c.tools, mcp.Config{
			Session: r.Header.Get(headerSession), Profile: r.Header.Get(headerProfile), User: c.User, Groups: c.Groups, Log: g.Log,
		})
	}, &sdk.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true}) // ServeHTTP has checked the host
	g.withKey("/mcp", func(w http.ResponseWriter, r *http.Request, c caller) error {
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
		return nil
	})
}
