package registry

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
)

const maxRedirects = 5

// downloadHeaders are the client's that go with a request for a file. Conditions
// are safe here, because the rules are applied before the registry is asked.
var downloadHeaders = []string{"Accept", "Accept-Encoding", "Range", "If-Range", "If-None-Match", "If-Modified-Since"}

// errUnusable marks an answer that rules cannot be applied to.
var errUnusable = errors.New("the registry's answer is unusable")

func unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errUnusable, fmt.Sprintf(format, args...))
}

// A statusError is a registry's own 4xx or 5xx.
type statusError struct {
	code   int
	header http.Header
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the registry answered %d %s", e.code, http.StatusText(e.code))
}

func isTransient(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// isDeclined reports whether the registry has answered, and would answer the same again.
func isDeclined(err error) bool {
	declined, ok := errors.AsType[*statusError](err)
	return ok && !isTransient(declined.code)
}

func isMissing(err error) bool {
	declined, ok := errors.AsType[*statusError](err)
	return ok && (declined.code == http.StatusNotFound || declined.code == http.StatusGone)
}

// outbound makes a request on the client's behalf. It takes only the named
// headers, since there are some that make a server read another path or method.
func outbound(client *http.Request, method string, u *url.URL, headers ...string) *http.Request {
	bare := &url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath, RawQuery: u.RawQuery}
	req := &http.Request{Method: method, URL: bare, Host: u.Host, Header: http.Header{}}
	copyHeaders(req.Header, client.Header, headers...)
	copyHeaders(req.Header, client.Header, "User-Agent")
	if hostOf(u) == hostOf(client.URL) {
		copyHeaders(req.Header, client.Header, "Authorization")
	}
	return req.WithContext(client.Context())
}

func copyHeaders(to, from http.Header, names ...string) {
	for _, name := range names {
		for _, value := range from.Values(name) {
			to.Add(name, value)
		}
	}
}

// An upstream makes one scope's requests to registries.
type upstream struct {
	next     http.RoundTripper
	spoolDir string
}

// send passes a request on with its body.
func (up upstream) send(req *http.Request) (*http.Response, error) {
	out := outbound(req, req.Method, req.URL, "Accept", "Content-Type", "Content-Encoding", "Npm-Otp")
	out.Body, out.ContentLength = req.Body, req.ContentLength
	return up.next.RoundTrip(out)
}

// upload gives the client only the status, unless that is an error's. A server
// that ignores the method would answer with any file, or with the way to it.
func (up upstream) upload(req *http.Request) (*http.Response, error) {
	resp, err := up.send(req)
	if err != nil || resp.StatusCode >= http.StatusBadRequest {
		return resp, err
	}
	resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return explain(req, "", http.StatusBadGateway, "the registry redirected the upload, which Sandyard does not follow while package_install rules apply"), nil
	}
	return reply(req, resp.StatusCode, plainText, http.NoBody, 0), nil
}

// follow sends the request that build makes for u, and again for each redirect
// that wanted accepts. It returns the last response and the URL that gave it.
func (up upstream) follow(u *url.URL, build func(*url.URL) *http.Request, wanted func(*url.URL) bool) (*http.Response, *url.URL, error) {
	for range maxRedirects + 1 {
		resp, err := up.next.RoundTrip(build(u))
		if err != nil {
			return nil, nil, err
		}
		location := resolve(u, resp.Header.Get("Location"))
		if resp.StatusCode/100 != 3 || location == nil {
			return resp, u, nil
		}
		if location.Scheme != "https" || !wanted(location) {
			// A relative one would be wrong for a client that has not seen the earlier hops.
			resp.Header.Set("Location", location.String())
			return resp, u, nil
		}
		resp.Body.Close()
		u = location
	}
	return nil, nil, unusable("it redirects more than %d times", maxRedirects)
}

// fetch gets a whole document, whatever conditions or range the client set. It
// follows every redirect itself, or the client would be sent to an unfiltered
// copy. It calls admit once the registry has answered, before taking any room.
// The document can be read until the client's context ends.
func (up upstream) fetch(client *http.Request, u *url.URL, accept string, limit int64, admit func() error) (document, error) {
	resp, u, err := up.follow(u, func(u *url.URL) *http.Request {
		req := outbound(client, http.MethodGet, u)
		req.Header.Set("Accept", accept)
		req.Header.Set("Accept-Encoding", "gzip")
		return req
	}, func(*url.URL) bool { return true })
	if err != nil {
		return document{}, err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode >= http.StatusBadRequest:
		return document{}, &statusError{code: resp.StatusCode, header: resp.Header}
	case resp.StatusCode != http.StatusOK:
		return document{}, unusable("its status is %d", resp.StatusCode)
	}
	if err := admit(); err != nil {
		return document{}, err
	}
	body := &spool{dir: up.spoolDir}
	err = readBody(body, resp, limit)
	if body.file != nil {
		context.AfterFunc(client.Context(), body.close)
	}
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	return document{url: u, mediaType: mediaType, body: body.reader()}, err
}

func readBody(to *spool, resp *http.Response, limit int64) error {
	var body io.Reader = resp.Body
	switch encoding := strings.ToLower(resp.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return unusable("%v", err)
		}
	default:
		return unusable("it has the encoding %.20q", encoding)
	}
	size, err := io.Copy(to, io.LimitReader(body, limit+1))
	switch {
	case to.flush() != nil:
		return to.err
	case err != nil:
		return unusable("%v", err)
	case size > limit:
		return unusable("it is larger than %d bytes", limit)
	}
	return nil
}
