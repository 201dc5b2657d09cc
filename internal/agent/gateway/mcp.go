package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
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
	headerClient  = "Mcp-Session-Id"
	headerVersion = "Mcp-Protocol-Version"

	hostSeparator                = "."
	firstVersionWithoutHandshake = "2026-07-28"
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
	}, &sdk.StreamableHTTPOptions{
		Stateless: true, PropagateRequestCancellation: true,
		DisableLocalhostProtection: true, // ServeHTTP has checked the host
	})
	calls := &openCalls{}
	return func(w http.ResponseWriter, r *http.Request) {
		c, err := g.Keys.ByKey(r)
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			e2b.Fail(w, r, err)
			return
		}
		config := mcp.Config{User: c.User, Groups: c.Groups, Log: g.Log, OneRequest: true}
		messages, err := readMessages(w, r)
		if err == nil {
			err = readClient(w, r, messages, &config)
		}
		if err != nil {
			e2b.Fail(w, r, err)
			return
		}
		w.Header().Set("X-Accel-Buffering", "no") // so that a proxy passes progress on at once
		server := mcp.NewServer(fleets[c.Client], config)
		sender := mcpClient{agent: c.Client, user: c.User, session: config.Session, id: r.Header.Get(headerClient)}
		calls.serve(w, r.WithContext(context.WithValue(r.Context(), serverKey{}, server)), handler, server, sender, messages)
	}
}

// readMessages returns the requests and notifications of a body, and leaves that to be read again. The SDK refuses what is malformed.
func readMessages(w http.ResponseWriter, r *http.Request) (messages []*jsonrpc.Request, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, api.MaxRequestBytes))
	if err != nil {
		return nil, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var batch []json.RawMessage
	if json.NewDecoder(bytes.NewReader(body)).Decode(&batch) != nil { // like the SDK, it overlooks what follows
		batch = []json.RawMessage{body}
	}
	for _, part := range batch {
		message, _ := jsonrpc.DecodeMessage(part)
		if request, ok := message.(*jsonrpc.Request); ok {
			messages = append(messages, request)
		}
	}
	return messages, nil
}

// readClient takes the model's host, session and profiles from a request's headers.
func readClient(w http.ResponseWriter, r *http.Request, messages []*jsonrpc.Request, config *mcp.Config) (err error) {
	config.Profiles = auth.HeaderList(r, headerProfile)
	config.Session, err = auth.Header(r, headerSession)
	if err != nil {
		return err
	}
	if slices.Contains(config.Profiles, "") {
		return wire.Errorf(wire.CodeInvalidRequest, "%s has an empty name", headerProfile)
	}
	id := r.Header.Get(headerClient)
	if handshake := findMethod(messages, "initialize"); handshake != nil && id == "" {
		id = newClientID(handshake)
		w.Header().Set(headerClient, id)
	}
	_, config.Host, _ = strings.Cut(id, hostSeparator)
	if config.Session != "" {
		return config.Validate()
	}
	// Such a call would get a sandbox that no later one finds. In a later version of MCP, the SDK refuses it, and names those that are served.
	if id == "" && findMethod(messages, "tools/call") != nil && r.Header.Get(headerVersion) < firstVersionWithoutHandshake {
		return wire.Errorf(wire.CodeInvalidRequest, "the call has no session: send the %s that initialize returned, or name a session with the header %s",
			headerClient, headerSession)
	}
	config.Session, config.Versions = mcp.ClientSession(cmp.Or(id, rand.Text())), versionsWithHandshake
	return config.Validate()
}

// newClientID ends in the name of a host whose results differ. No gateway stores the id, so it outlives each.
func newClientID(handshake *jsonrpc.Request) string {
	var params sdk.InitializeParams
	if json.Unmarshal(handshake.Params, &params) == nil && params.ClientInfo != nil && mcp.HidesImages(params.ClientInfo.Name) {
		return rand.Text() + hostSeparator + params.ClientInfo.Name
	}
	return rand.Text()
}

func findMethod(messages []*jsonrpc.Request, method string) *jsonrpc.Request {
	if i := slices.IndexFunc(messages, func(m *jsonrpc.Request) bool { return m.Method == method }); i >= 0 {
		return messages[i]
	}
	return nil
}
