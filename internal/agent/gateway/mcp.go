package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/internal/agent/mcp"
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

// routeMCP makes a server for each request, so that any gateway can answer the next.
func (g *gateway) routeMCP() {
	handler := sdk.NewStreamableHTTPHandler(func(r *http.Request) *sdk.Server {
		return r.Context().Value(serverKey{}).(*sdk.Server)
	}, &sdk.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true}) // ServeHTTP has checked the host
	g.withKey("/mcp", func(w http.ResponseWriter, r *http.Request, c caller) error {
		config := mcp.Config{User: c.User, Groups: c.Groups, Log: g.Log}
		config.Profiles = headerList(r, headerProfile)
		switch named := r.Header.Values(headerSession); {
		case len(named) > 1, slices.Contains(named, ""):
			return failure(http.StatusBadRequest, "%s is empty, or repeated", headerSession)
		case slices.Contains(config.Profiles, ""):
			return failure(http.StatusBadRequest, "%s has an empty name", headerProfile)
		case len(named) == 1:
			config.Session = named[0]
		default:
			id, err := clientID(w, r)
			if err != nil {
				return err
			}
			config.Session, config.Versions = mcp.ClientSession(id), versionsWithHandshake
		}
		if err := config.Validate(); err != nil {
			return err
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, mcp.NewServer(c.tools, config))))
		return nil
	})
}

// headerList reads a header that may be repeated, or have commas between its items.
func headerList(r *http.Request, name string) (items []string) {
	for _, value := range r.Header.Values(name) {
		for item := range strings.SplitSeq(value, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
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
		return "", failure(http.StatusBadRequest, "the call has no session: send the %s that initialize returned, or name a session with the header %s",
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
