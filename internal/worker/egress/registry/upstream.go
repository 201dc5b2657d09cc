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

const (
	maxRedirects = 5
	// maxIndexBytes counts them after decompression.
	maxIndexBytes = 128 << 20
)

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

// outbound makes a request on the client's behalf. It takes only the named
// headers, since there are some that make a server read another path or method.
func outbound(ctx context.Context, client *http.Request, method string, u *url.URL, headers ...string) *http.Request {
	bare := &url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath, RawQuery: u.RawQuery}
	req := &http.Request{Method: method, URL: bare, Host: u.Host, Header: http.Header{}}
	copyHeaders(req.Header, client.Header, headers...)
	copyHeaders(req.Header, client.Header, "User-Agent")
	if hostOf(u) == hostOf(client.URL) {
		copyHeaders(req.Header, client.Header, "Authorization")
	}
	return req.WithContext(ctx)
}

func copyHeaders(to, from http.Header, names ...string) {
	for _, name := range names {
		for _, value := range from.Values(name) {
			to.Add(name, value)
		}
	}
}

// follow sends the request that build makes for u, and again for each redirect
// that wanted accepts. It returns the last response and the URL that gave it.
func (s *scope) follow(u *url.URL, build func(*url.URL) *http.Request, wanted func(*url.URL) bool) (*http.Response, *url.URL, error) {
	for range maxRedirects + 1 {
		resp, err := s.next.RoundTrip(build(u))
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
// copy. It calls admit once the registry has answered, before taking any memory.
func (s *scope) fetch(ctx context.Context, client *http.Request, u *url.URL, accept string, admit func() error) (document, error) {
	resp, u, err := s.follow(u, func(u *url.URL) *http.Request {
		req := outbound(ctx, client, http.MethodGet, u)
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
	body, err := readBody(resp, maxIndexBytes)
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	return document{url: u, mediaType: mediaType, body: body}, err
}

func readBody(resp *http.Response, limit int) ([]byte, error) {
	var body io.Reader = resp.Body
	switch encoding := strings.ToLower(resp.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return nil, unusable("%v", err)
		}
	default:
		return nil, unusable("it has the encoding %.20q", encoding)
	}
	data, err := io.ReadAll(io.LimitReader(body, int64(limit)+1))
	switch {
	case err != nil:
		return nil, unusable("%v", err)
	case len(data) > limit:
		return nil, unusable("it is larger than %d bytes", limit)
	}
	return data, nil
}
