package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// reply makes a response of our own. No cache may keep it: rules change, and releases come of age.
func reply(req *http.Request, status int, contentType string, body []byte) *http.Response {
	resp := &http.Response{
		Status: fmt.Sprintf("%d %s", status, http.StatusText(status)), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{
			"Cache-Control":  {"no-store"},
			"Content-Length": {strconv.Itoa(len(body))},
			"Content-Type":   {contentType},
		},
		ContentLength: int64(len(body)),
		Body:          io.NopCloser(bytes.NewReader(body)),
		Request:       req,
	}
	if req.Method == http.MethodHead {
		resp.Body = http.NoBody
	}
	return resp
}

// explain puts message where each client looks: npm prints the body's "error",
// and pip only the reason phrase.
func explain(req *http.Request, status int, message string) *http.Response {
	message = strings.Map(printable, message)
	body, _ := json.Marshal(map[string]string{"error": message}) // strings always encode
	resp := reply(req, status, "application/json", append(body, '\n'))
	resp.Status = fmt.Sprintf("%d %s", status, message)
	return resp
}

func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}

// refuse reports a denial and answers with it.
func (s *scope) refuse(req *http.Request, about egress.Package, reason error) *http.Response {
	about.Denied = reason.Error()
	s.report(about)
	subject := "this request"
	if about.Name != "" {
		subject = strings.TrimSpace(fmt.Sprintf("the %s package %s %s", about.Ecosystem, about.Name, about.Version))
	}
	return explain(req, http.StatusForbidden, fmt.Sprintf("Sandyard refused %s: %v", subject, reason))
}

func (s *scope) refuseUnattributed(req *http.Request, about egress.Package) *http.Response {
	return s.refuse(req, about, fmt.Errorf(
		"package_install rules apply to this host, and %.16s %.120q does not fetch a package's index or a file that one lists",
		req.Method, req.URL.EscapedPath()))
}

// fail answers a request for which an index could not be had. The transport's
// own errors go back to the broker, which knows what they mean.
func fail(req *http.Request, name string, err error) (*http.Response, error) {
	if declined, ok := errors.AsType[*statusError](err); ok {
		resp := explain(req, declined.code, fmt.Sprintf("%v for %s", declined, name))
		copyHeaders(resp.Header, declined.header, "WWW-Authenticate", "Retry-After")
		return resp, nil
	}
	if errors.Is(err, errUnusable) {
		return explain(req, http.StatusBadGateway, fmt.Sprintf("Sandyard cannot check %s: %.200s", name, err)), nil
	}
	return nil, err
}
