package egress

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const ruleGrant = "grants"

// A routed transport serves code that runs in the worker, and so needs no proxy.
type routed struct {
	scope    *Scope
	prefixes map[address.Host][]string
}

// Transport confines requests to some routes, each HOST[/PATH-PREFIX], on top of the
// broker's own rules. A denial is a *wire.Error.
func (s *Scope) Transport(routes []string) (transport http.RoundTripper, closeIdle func(), err error) {
	t := routed{scope: s, prefixes: map[address.Host][]string{}}
	for _, route := range routes {
		name, prefix, _ := strings.Cut(route, "/")
		host, err := address.Parse(name)
		if err != nil {
			return nil, nil, fmt.Errorf("the route %q: %w", route, err)
		}
		t.prefixes[host] = append(t.prefixes[host], "/"+prefix)
	}
	return t, s.outer().transport.CloseIdleConnections, nil
}

func (t routed) RoundTrip(r *http.Request) (*http.Response, error) {
	host, _ := address.Parse(r.URL.Host) // none is granted
	var reply *http.Response
	var err error
	if _, under := longestPrefix(t.prefixes[host], "/"+strings.TrimPrefix(r.URL.EscapedPath(), "/")); under && t.prefixes[host] != nil {
		r = r.Clone(r.Context())
		dropHopByHop(r.Header)
		dropRerouting(r.Header)
		if _, err = t.scope.decide(host); err == nil {
			reply, err = t.scope.outer().exchange(r, host)
		}
	} else {
		err = deny(host, ruleGrant, "no http capability that has been granted covers that host and path").withRetry("once an operator has granted one")
	}
	if err == nil {
		t.scope.audit.allowed(permit{host: host, rule: ruleGrant}, "extension", traffic{})
		reply.Request = r // not the copy that holds the secret
		return reply, nil
	}
	err = sanitize(err)
	t.scope.record(permit{host: host}, err, traffic{})
	if _, denied := errors.AsType[*denial](err); denied {
		return nil, wire.Errorf(wire.CodePermissionDenied, "%v", err)
	}
	return nil, err
}
