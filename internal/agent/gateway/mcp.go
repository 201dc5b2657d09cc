package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
	"github.com/sandyard-project/sandyard/internal/agent/gateway/e2b"
	"github.com/sandyard-project/sandyard/internal/agent/mcp"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// These do for /mcp what --session and --profile do for `submit mcp`.
	headerSession = "Sandyard-Session"
	headerProfile = "Sandyard-Profile"
	// headerClient is the id that a client is given at its handshake, and sends with each later request.
	headerClient = "Mcp-Session-Id"
)

// versionsWithHandshake are those of MCP in which a client keeps an id. In later ones nothing
// tells two clients apart, so they are served only to a client that names its session.
var versionsWithHandshake = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

type serverKey struct{}

// newMCP makes a server for each request, so that any gateway can answer the next.
func newMCP(g Config) http.HandlerFunc {
	fleets := map[*client.Client]*mcp.Fleet{}
	for _, agent := range g.Keys.Agents {
		fleets[agent] = mcp.NewFleet(func() (*client.Client, error) { return agent, nil })
	}
	handler := sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
		return r.Context().Value(serverKey{}).(*sdk.Server)
	}, &sdk.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true}) // ServeHTTP has checked the host
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, api.MaxRequestBytes)
		c, err := g.Keys.ByKey(r)
		config := mcp.Config{User: c.User, Groups: c.Groups, Log: g.Log}
		if err == nil {
			err = readReach(w, r, &config)
		}
		if err != nil {
			e2b.Fail(w, r, err)
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, mcp.NewServer(fleets[c.Client], config))))
	}
}

// readReach takes the model's session and profiles from a request's headers.
func readReach(w http.ResponseWriter, r *http.Request, config *mcp.Config) (err error) {
	config.Profiles = auth.HeaderList(r, headerProfile)
	config.Session, err = auth.Header(r, headerSession)
	switch {
	case err != nil:
		return err
	case slices.Contains(config.Profiles, ""):
		return wire.Errorf(wire.CodeInvalidRequest, "%s has an empty name", headerProfile)
	case config.Session == "":
		id, err := clientID(w, r)
		if err != nil {
			return err
		}
		config.Session, config.Versions = mcp.ClientSession(id), versionsWithHandshake
	}
	return config.Validate()
}

// clientID returns the id that a request has, or gives it one at a handshake. No gateway stores it, so it outlives each.
func clientID(w http.ResponseWriter, r *http.Request) (string, error) {
	if id := r.Header.Get(headerClient); id != "" {
		return id, nil
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return "", err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	methods, id := methodsOf(body), rand.Text()
	switch {
	case slices.Contains(methods, "initialize"):
		w.Header().Set(headerClient, id)
	case slices.Contains(methods, "tools/call"): // it would get a sandbox that no later call finds
		return "", wire.Errorf(wire.CodeInvalidRequest, "the call has no session: send the %s that initialize returned, or name a session with the header %s",
			headerClient, headerSession)
	}
	return id, nil
}

// methodsOf reads a JSON-RPC message, or a batch of them. The SDK refuses what is malformed.
func methodsOf(body []byte) (methods []string) {
	batch := make([]struct{ Method string }, 1)
	if json.Unmarshal(body, &batch[0]) != nil {
		_ = json.Unmarshal(body, &batch)
	}
	for _, message := range batch {
		methods = append(methods, message.Method)
	}
	return methods
}
