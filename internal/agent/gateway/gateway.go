// Package gateway is the HTTP front of an agent: it checks a request's origin
// and host, and passes it to the MCP tools or to E2B's API.
package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
	"github.com/sandyard-project/sandyard/internal/agent/gateway/e2b"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Config says who may call.
type Config struct {
	Keys auth.Keys
	// Origins lists the web pages that may. Programs send no Origin.
	Origins []string
	// LoopbackOnly refuses a request for any other host, as a page that has rebound its name would send.
	LoopbackOnly bool
	// Log is told of an MCP tool that panics.
	Log zerolog.Logger
}

type gateway struct {
	Config
	mux *http.ServeMux
}

// New returns the handler of all routes.
func New(config Config) http.Handler {
	g := &gateway{Config: config, mux: http.NewServeMux()}
	g.mux.Handle("/mcp", newMCP(config))
	g.mux.Handle("/", e2b.New(config.Keys))
	return g
}

// strangerTimeout is how long the rest of a refused request may take. Reading it lets a sender who is still writing get the answer.
const strangerTimeout = 2 * time.Second

// ServeHTTP keeps a connection only for a sender who shows a key.
func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	admitted := false
	w.Header().Set("Connection", "close")
	g.route(w, auth.OnAdmit(r, func() {
		admitted = true
		w.Header().Del("Connection")
	}))
	if !admitted {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(strangerTimeout)) // it fails only if the connection has gone
	}
}

func (g *gateway) route(w http.ResponseWriter, r *http.Request) {
	origin := r.Header.Get("Origin")
	switch {
	case origin != "" && !slices.Contains(g.Origins, origin):
		e2b.Fail(w, r, wire.Errorf(wire.CodePermissionDenied, "the origin %.100q may not use this gateway (--allow-origin)", origin))
		return
	case g.LoopbackOnly && !isLoopback(r.Host):
		e2b.Fail(w, r, wire.Errorf(wire.CodePermissionDenied, "this gateway answers only to loopback names, and not to %.100q", r.Host))
		return
	case origin != "":
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "*")
		if r.Method == http.MethodOptions {
			w.Header().Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
			w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
			return
		}
	}
	g.mux.ServeHTTP(w, r)
}

func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	ip, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil && ip.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost")
}
