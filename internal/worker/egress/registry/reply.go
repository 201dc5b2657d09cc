package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const plainText = "text/plain; charset=utf-8"

// reply makes a response of our own. No cache may keep it: rules change, and releases come of age.
func reply(req *http.Request, status int, contentType string, body io.ReadCloser, size int64) *http.Response {
	if req.Method == http.MethodHead {
		body.Close()
		body = http.NoBody
	}
	return &http.Response{
		Status: fmt.Sprintf("%d %s", status, http.StatusText(status)), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{
			"Cache-Control":  {"no-store"},
			"Content-Length": {strconv.FormatInt(size, 10)},
			"Content-Type":   {contentType},
		},
		ContentLength: size,
		Body:          body,
		Request:       req,
	}
}

// explain puts message where each client looks: npm prints the body's "error",
// go and cargo a body of plain text, and pip only the reason phrase.
func explain(req *http.Request, ecosystem string, status int, message string) *http.Response {
	message = strings.Map(printable, message)
	contentType, body := plainText, []byte(message)
	if ecosystem != wire.EcosystemGo && ecosystem != wire.EcosystemCargo {
		contentType = "application/json"
		body, _ = json.Marshal(map[string]string{"error": message}) // strings always encode
	}
	body = append(body, '\n')
	resp := reply(req, status, contentType, io.NopCloser(bytes.NewReader(body)), int64(len(body)))
	resp.Status = fmt.Sprintf("%d %s", status, message)
	return resp
}

func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}

// refusal is never a 404 or a 410, after which go would try its next proxy, or the module's repository.
func refusal(req *http.Request, about egress.Package, reason error) *http.Response {
	return explain(req, about.Ecosystem, http.StatusForbidden, fmt.Sprintf("Sandyard refused %s: %v", subject(about), reason))
}

func subject(about egress.Package) string {
	if about.Name == "" {
		return "this request"
	}
	return strings.TrimSpace(fmt.Sprintf("the %s package %s %s", about.Ecosystem, about.Name, about.Version))
}

// A reporter tells the broker what became of a request, for its audit and the job's notices.
type reporter func(egress.Package)

// refuse reports a denial and answers with it.
func (report reporter) refuse(req *http.Request, about egress.Package, reason error) *http.Response {
	about.Denied = reason.Error()
	report(about)
	return refusal(req, about, reason)
}

func (report reporter) refuseUnattributed(req *http.Request) *http.Response {
	return report.refuse(req, egress.Package{Host: hostOf(req.URL)}, fmt.Errorf(
		"package_install rules apply to this host, and %.16s %.120q does not fetch a package's index or a file that one lists",
		req.Method, req.URL.EscapedPath()))
}

func (report reporter) withhold(about egress.Package, versions string) {
	about.Withheld = versions
	report(about)
}

func (report reporter) failed(about egress.Package, cause error) {
	about.Failed = cause.Error()
	report(about)
}

// fail answers a request for which an index could not be had. The transport's
// own errors go back to the broker, which knows what they mean.
func (report reporter) fail(req *http.Request, about egress.Package, err error) (*http.Response, error) {
	if declined, ok := errors.AsType[*statusError](err); ok {
		// Installers look for packages that do not exist, and ask with no credentials before they ask with them.
		if !isMissing(err) && (declined.code != http.StatusUnauthorized || req.Header.Get("Authorization") != "") {
			report.failed(about, err)
		}
		resp := explain(req, about.Ecosystem, declined.code, fmt.Sprintf("%v for %s", declined, cmp.Or(about.Name, "its settings")))
		copyHeaders(resp.Header, declined.header, "WWW-Authenticate", "Retry-After")
		return resp, nil
	}
	if errors.Is(err, errUnusable) || errors.Is(err, errSpool) {
		report.failed(about, err)
		return explain(req, about.Ecosystem, http.StatusBadGateway, fmt.Sprintf("Sandyard cannot check %s: %.200s", subject(about), err)), nil
	}
	if errors.Is(err, context.DeadlineExceeded) {
		report.failed(about, fmt.Errorf("its index could not be read in %s", indexTimeout))
	}
	return nil, err
}
