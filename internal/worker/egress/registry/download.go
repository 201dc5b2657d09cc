package registry

import (
	"errors"
	"net/http"
	"net/url"
	"slices"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// downloadHeaders are the client's that go with a request for a file. Conditions
// are safe here, because the rules are applied before the registry is asked.
var downloadHeaders = []string{"Accept", "Accept-Encoding", "Range", "If-Range", "If-None-Match", "If-Modified-Since"}

// serveDownload streams the file at t if it belongs to a permitted release.
func (s *scope) serveDownload(req *http.Request, t target) (*http.Response, error) {
	// If no claim holds, the first that failed for a reason gives the answer.
	var otherwise func() (*http.Response, error)
	failed := func(answer func() (*http.Response, error)) {
		if otherwise == nil {
			otherwise = answer
		}
	}
	for _, src := range s.ownerFirst(t) {
		for _, c := range src.claims(src, t) {
			about := egress.Package{Host: t.host, Ecosystem: src.ecosystem, Name: c.name, Version: c.version, File: t.filename()}
			if err := s.rules.checkName(src.ecosystem, c.name); err != nil {
				if c.certain {
					return s.refuse(req, about, err), nil
				}
				failed(func() (*http.Response, error) { return s.refuse(req, about, err), nil })
				continue
			}
			rel, listed, err := s.verify(req, src, c)
			if err != nil {
				failed(func() (*http.Response, error) { return fail(req, c.name, err) })
			}
			if !listed {
				continue
			}
			about.Version = rel.version
			if err := s.rules.checkAge(rel.published); err != nil {
				return s.refuse(req, about, err), nil
			}
			return s.stream(req, about, c.metadata)
		}
	}
	if otherwise != nil {
		return otherwise()
	}
	return s.refuseUnattributed(req, egress.Package{Host: t.host}), nil
}

// verify finds a claim's file in its package's index, which a client with a lock file never asks for.
func (s *scope) verify(req *http.Request, src *source, c claim) (rel release, listed bool, err error) {
	if c.certain && !s.rules.needDates() {
		return release{version: c.version}, true, nil
	}
	if rel, ok := s.known.find(src, c.name, c.file); ok {
		return rel, true, nil
	}
	done, err := s.withIndex(req, src, c.name, func(x index) error {
		releases := x.releases()
		if at := slices.IndexFunc(releases, func(r release) bool { return r.file == c.file }); at >= 0 {
			rel, listed = releases[at], true
		}
		return nil
	})
	done()
	if declined, ok := errors.AsType[*statusError](err); ok && declined.code == http.StatusNotFound {
		err = nil
	}
	return rel, listed, err
}

// stream passes a download on. It follows redirects to filtered hosts itself:
// the client would be refused there, for a URL that no index lists.
func (s *scope) stream(req *http.Request, about egress.Package, metadata bool) (*http.Response, error) {
	resp, _, err := s.follow(req.URL,
		func(u *url.URL) *http.Request { return outbound(req.Context(), req, req.Method, u, downloadHeaders...) },
		func(u *url.URL) bool { return s.sources[hostOf(u)] != nil })
	if err != nil {
		return fail(req, about.Name, err)
	}
	if req.Method == http.MethodGet && resp.StatusCode < http.StatusBadRequest && !metadata {
		s.report(about)
	}
	resp.Request = req
	return resp, nil
}
