package egress

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/query"
)

// maxHeldQueries is how many bodies of queries one scope can have in memory.
const maxHeldQueries = 4

// downloadOnly reports whether this scope may send nothing to a host that it may reach.
func (s *Scope) downloadOnly(p permit) bool {
	return p.downloadOnly && (s.broker.filtered[p.host] || s.LacksAuthority == nil || !s.LacksAuthority())
}

// download passes r to next if it only fetches. The origin hears nothing of one that is refused.
func (s *Scope) download(next http.RoundTripper, r *http.Request, host address.Host) (*http.Response, error) {
	refuse := func(what string) (*http.Response, error) {
		d := deny(host, ruleDownloadOnly, "this host is allowed for downloads only, and "+what+
			"; it takes uploads once an operator names it in full in network_allow, or gives it a credential")
		s.record(permit{}, d, traffic{})
		return nil, d
	}
	dropRerouting(r.Header)
	fetches := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case overridesMethod(r):
		return refuse("the request asks to be taken for another method")
	case fetches && hasBody(r):
		return refuse("the request has a body")
	case r.URL.Query().Get("service") == "git-receive-pack":
		return refuse("the request begins a git push")
	case fetches:
		return next.RoundTrip(r)
	}

	kind := query.KindOf(r)
	if kind == nil || mayClimb(r.URL.EscapedPath()) {
		return refuse("the request is an upload or makes a change")
	}
	select {
	case s.heldQueries <- struct{}{}:
		defer func() { <-s.heldQueries }()
	case <-r.Context().Done():
		return nil, sanitize(r.Context().Err())
	}
	body, err := kind.Read(r)
	if err != nil {
		return refuse(err.Error())
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return next.RoundTrip(r)
}

// overridesMethod looks for the headers and the parameter by which web frameworks let a GET stand for a write.
func overridesMethod(r *http.Request) bool {
	for name := range r.Header {
		if namesMethod(name) {
			return true
		}
	}
	for parameter := range strings.FieldsFuncSeq(r.URL.RawQuery, func(c rune) bool { return c == '&' || c == ';' }) {
		name, _, _ := strings.Cut(parameter, "=")
		if name, err := url.QueryUnescape(name); err == nil && namesMethod(name) {
			return true
		}
	}
	return false
}

func namesMethod(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-") // CGI reads the two alike
	return name == "-method" || strings.HasSuffix(name, "http-method") || strings.HasSuffix(name, "method-override")
}
