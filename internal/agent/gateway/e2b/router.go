// Package e2b serves E2B's API. It keeps no state: docs/gateway.md says where each thing lives.
package e2b

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The limits on a request's body. An upload's has room for a form around the largest file.
const (
	maxBodyBytes   = api.MaxRequestBytes
	maxUploadBytes = wire.MaxFileBytes + 64<<10
)

type router struct {
	keys auth.Keys
	mux  *http.ServeMux
}

// New returns the handler of all of the API's routes. It refuses any other by name.
func New(keys auth.Keys) http.Handler {
	g := &router{keys: keys, mux: http.NewServeMux()}
	g.routeSandboxes()
	g.routeProcesses()
	g.routeFiles()
	g.routeTransfers()
	g.routeWatches()
	g.routeCode()
	g.handle("/", func(_ http.ResponseWriter, r *http.Request) error {
		return failure(http.StatusNotImplemented, "the gateway does not support %s %.100s", r.Method, r.URL.Path)
	})
	return g.mux
}

// handle adds a route whose handler returns an error only if it has written nothing.
func (g *router) handle(pattern string, handler func(http.ResponseWriter, *http.Request) error) {
	g.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		limit := int64(maxBodyBytes)
		if r.URL.Path == "/files" {
			limit = maxUploadBytes
		}
		r.Body = http.MaxBytesReader(w, r.Body, limit)
		if err := handler(w, r); err != nil {
			Fail(w, r, err)
		}
	})
}

// reply returns nil, for a handler to return: whoever has hung up cannot be told so.
func reply(w http.ResponseWriter, status int, body any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if body != nil {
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
