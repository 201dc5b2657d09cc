// Package gateway serves E2B's API and the MCP tools over HTTP, as an agent of
// a fleet. It keeps no state: docs/gateway.md says where each thing lives.
package gateway

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The limits on a request's body. An upload's has room for a form around the largest file.
const (
	maxBodyBytes   = 4 << 20
	maxUploadBytes = wire.MaxFileBytes + 64<<10
)

// Config says who may call.
type Config struct {
	Keys []*Key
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
	g.routeSandboxes()
	g.routeProcesses()
	g.routeFiles()
	g.routeTransfers()
	g.routeInterpreter()
	g.routeMCP()
	g.handle("/", func(_ http.ResponseWriter, r *http.Request) error {
		return failure(http.StatusNotImplemented, "the gateway does not support %s %.100s", r.Method, r.URL.Path)
	})
	return g
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	origin := r.Header.Get("Origin")
	switch {
	case origin != "" && !slices.Contains(g.Origins, origin):
		fail(w, r, failure(http.StatusForbidden, "the origin %.100q may not use this gateway (--allow-origin)", origin))
		return
	case g.LoopbackOnly && !isLoopback(r.Host):
		fail(w, r, failure(http.StatusForbidden, "this gateway answers only to loopback names, and not to %.100q", r.Host))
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
	limit := int64(maxBodyBytes)
	if r.URL.Path == "/files" {
		limit = maxUploadBytes
	}
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	g.mux.ServeHTTP(w, r)
}

func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	ip, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil && ip.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// handle adds a route whose handler returns an error only if it has written nothing.
func (g *gateway) handle(pattern string, handler func(http.ResponseWriter, *http.Request) error) {
	g.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if err := handler(w, r); err != nil {
			fail(w, r, err)
		}
	})
}

// reply returns nil, for a handler to return: whoever has hung up cannot be told so.
func reply(w http.ResponseWriter, status int, body any) error {
	w.Header().Set("Content-Type", "application/json")
	if w.WriteHeader(status); body != nil {
		_ = json.NewEncoder(w).Encode(body)
	}
	return nil
}

// decode refuses by name a field that the message lacks.
func decode(r *http.Request, message any) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	if err := (e2bapi.Codec{Strict: true}).Unmarshal(body, message); err != nil {
		if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
			return unsupported(fmt.Sprintf("the option %.80s", field))
		}
		return failure(http.StatusBadRequest, "the request's body is malformed: %.200s", err.Error())
	}
	return nil
}

// onlyParameters refuses by name any other in the query.
func onlyParameters(r *http.Request, known ...string) error {
	for name := range r.URL.Query() {
		if !slices.Contains(known, name) {
			return unsupported(fmt.Sprintf("the parameter %.80q", name))
		}
	}
	return nil
}

func done(w http.ResponseWriter, err error) error {
	if err != nil {
		return err
	}
	return reply(w, http.StatusNoContent, nil)
}
