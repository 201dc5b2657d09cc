package egress

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// checkRequest denies what no inspected host takes. eachJudged says that this one has rules on what is asked of it.
func checkRequest(r *http.Request, host address.Host, eachJudged bool) error {
	// net/http puts the host of an absolute URL in r.Host, in place of the header's.
	if named, err := address.Parse(r.Host); err != nil || named != host || r.URL.IsAbs() && r.URL.Scheme != "https" {
		return deny(host, ruleHostHeader, "the request names another host than the one that was connected to").
			withStatus(http.StatusMisdirectedRequest)
	}
	// TRACE and TRACK echo a request, and CONNECT turns the connection into one that cannot be read.
	switch strings.ToUpper(r.Method) {
	case http.MethodTrace, "TRACK", http.MethodConnect:
		return deny(host, ruleInspection, "this host is inspected, so it does not take TRACE, TRACK or CONNECT")
	}
	if _, upgrades := r.Header["Upgrade"]; upgrades {
		switch {
		case eachJudged:
			return deny(host, ruleInspection, "this host is under package rules or only for downloads, and an upgraded connection, such as a WebSocket, would bypass that")
		case !namesWebSocket(r.Header) || r.Method != http.MethodGet || r.ContentLength != 0 || !r.ProtoAtLeast(1, 1):
			return deny(host, ruleInspection, "this host is inspected, so the only upgrade that it takes is a well-formed one to a WebSocket; no other can be checked for secrets")
		}
	}
	// HTTP/2 lets a space into a query, where it would end the target for an origin that speaks HTTP/1.1.
	if r.URL.Opaque != "" || r.URL.Path != "" && r.URL.Path[0] != '/' || strings.Contains(r.URL.RawQuery, " ") {
		return deny(host, ruleMalformed, "the request's target is not a well-formed path").withStatus(http.StatusBadRequest)
	}
	return nil
}

// namesWebSocket reports whether a request asks for that upgrade and no other, or a reply grants it.
func namesWebSocket(h http.Header) bool {
	return httpguts.HeaderValuesContainsToken(h["Connection"], "upgrade") && strings.ToLower(strings.Join(h["Upgrade"], ",")) == "websocket"
}

// targetOf returns the URL to ask host for, with the path and the query as the client spelt them.
func targetOf(r *http.Request, host address.Host) *url.URL {
	return &url.URL{
		Scheme: "https", Host: host.String(),
		Path: r.URL.Path, RawPath: escapeStrays(r.URL.RawPath),
		RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery,
	}
}

// escapeStrays escapes the bytes that may not stand in a path. Given even one,
// net/url would encode the whole path afresh, and turn %2f into a slash.
func escapeStrays(rawPath string) string {
	var path strings.Builder
	for _, b := range []byte(rawPath) {
		if b <= ' ' || b > '~' || strings.IndexByte("\"#<>\\^`{|}", b) >= 0 {
			fmt.Fprintf(&path, "%%%02X", b)
		} else {
			path.WriteByte(b)
		}
	}
	return path.String()
}

// dropHopByHop removes the fields that describe one connection (RFC 9110, section 7.6.1).
func dropHopByHop(h http.Header) {
	for _, list := range h["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range []string{
		"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade",
	} {
		h.Del(name)
	}
}
