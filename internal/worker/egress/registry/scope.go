package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A scope carries one sandbox's requests.
type scope struct {
	filter   *filter
	upstream upstream
	loader   *loader
	reporter reporter
}

var _ egress.LinkFollower = (*scope)(nil)

// Linked implements egress.LinkFollower.
func (s *scope) Linked(ctx context.Context, host string, reachable func(host string) bool) bool {
	if !s.filter.covers(host) {
		s.filter.links.explore(ctx, reachable, s.loader.sample)
	}
	return s.filter.covers(host)
}

// RoundTrip takes a request for a package's index or for one of its files, a service or an upload, and refuses any other.
func (s *scope) RoundTrip(req *http.Request) (*http.Response, error) {
	t := targetOf(req.URL)
	if s.filter.byHost[t.host] == nil {
		return s.serveLinked(req, t)
	}
	if req.Body != nil {
		defer req.Body.Close()
	}
	if req.URL.Scheme != "https" || !s.filter.isPlain(req.URL) {
		return s.reporter.refuseUnattributed(req), nil
	}
	src, rest := s.filter.owner(t)
	owned := src != nil && t.query == ""
	switch {
	case owned && src.ecosystem == wire.EcosystemNode && isNPMAudit(req.Method, rest):
		return s.upstream.send(req)
	case isUpload(req):
		return s.upstream.upload(req)
	case !isFetch(req):
		return s.reporter.refuseUnattributed(req), nil
	case owned && src.isService(rest):
		return s.stream(req, egress.Package{Host: t.host, Ecosystem: src.ecosystem})
	case owned:
		if p, ok := src.page(rest); ok {
			return s.serveIndex(req, src, p)
		}
	}
	return s.serveDownload(req, s.attribute(req, t))
}

// serveLinked serves a host that an index links to. It may have other uses, so only packages' files are judged.
func (s *scope) serveLinked(req *http.Request, t target) (*http.Response, error) {
	d := s.attribute(req, t.cleaned())
	if d.standing == unknown || !isFetch(req) && d.refusal == nil {
		return s.upstream.next.RoundTrip(req)
	}
	if req.Body != nil {
		defer req.Body.Close()
	}
	if t != t.cleaned() {
		return s.reporter.refuseUnattributed(req), nil
	}
	return s.serveDownload(req, d)
}

// serveIndex answers with what the rules leave of a package's index.
func (s *scope) serveIndex(req *http.Request, src *source, p page) (*http.Response, error) {
	about := egress.Package{Host: src.root.Host, Ecosystem: src.ecosystem, Name: p.name, Version: p.version}
	if err := src.checkPage(p); err != nil {
		if src.liesAboveAllowed(p.name) {
			return refusal(req, about, err), nil
		}
		return s.reporter.refuse(req, about, err), nil
	}
	var resp *http.Response
	done, err := s.loader.with(req, src, p, func(x index, q query) (err error) {
		resp, err = s.answer(req, src, about, x, q) //nolint:bodyclose // it is returned
		return err
	})
	if err != nil {
		done()
		return s.reporter.fail(req, about, err)
	}
	resp.Body = heldBody{resp.Body, done}
	return resp, nil
}

// answer refuses a page of which the rules leave nothing.
func (s *scope) answer(req *http.Request, src *source, about egress.Package, x index, q query) (*http.Response, error) {
	releases := x.releases()
	switch withheld, all := src.withheld(q.name, releases); {
	case all && q.part != "":
		about.Version = releases[0].version
		return s.reporter.refuse(req, about, src.check(q.name, releases[0])), nil
	case all:
		return s.reporter.refuse(req, about, fmt.Errorf("no release is left: %s", withheld)), nil
	case withheld != "":
		s.reporter.withhold(about, withheld)
	}
	return s.render(req, x, q)
}

func (s *scope) render(req *http.Request, x index, q query) (*http.Response, error) {
	out := &spool{dir: s.filter.spoolDir}
	contentType, err := x.render(out, q)
	if err = cmp.Or(err, out.flush()); err != nil {
		out.close()
		return nil, err
	}
	return reply(req, http.StatusOK, contentType, s.filter.memory.keep(out), out.size), nil
}

// attribute finds the release that the file at t belongs to, and judges it.
func (s *scope) attribute(req *http.Request, t target) (best download) {
	for _, src := range s.filter.holders(t) {
		about := egress.Package{Host: t.host, Ecosystem: src.ecosystem}
		claims, err := src.claims(s.loader.query(req, src, page{}, nil), t)
		if err != nil {
			best = best.or(download{standing: doubtful, about: about, failure: err})
		}
		if _, listed := s.loader.known.find(src, t); listed { // whatever its URL reads as
			claims = append(claims, claim{file: t})
		}
		about.File = t.filename()
		for _, c := range claims {
			if best = best.or(judgeClaim(src, c, about, func() (entry, error) { return s.loader.find(req, src, c) })); best.standing == settled {
				return best
			}
		}
	}
	return best
}

func (s *scope) serveDownload(req *http.Request, d download) (*http.Response, error) {
	switch {
	case d.refusal != nil:
		return s.reporter.refuse(req, d.about, d.refusal), nil
	case d.failure != nil:
		return s.reporter.fail(req, d.about, d.failure)
	case d.standing != settled:
		return s.reporter.refuseUnattributed(req), nil
	}
	resp, err := s.stream(req, d.about)
	if err == nil && req.Method == http.MethodGet && resp.StatusCode < http.StatusBadRequest && !d.metadata {
		s.reporter(d.about)
	}
	return resp, err
}

// stream passes a request on. It follows redirects to filtered hosts itself:
// the client would be refused there, for a URL that no index lists.
func (s *scope) stream(req *http.Request, about egress.Package) (*http.Response, error) {
	resp, _, err := s.upstream.follow(req.URL,
		func(u *url.URL) *http.Request { return outbound(req, req.Method, u, downloadHeaders...) },
		func(u *url.URL) bool { return s.filter.covers(hostOf(u)) })
	if err != nil {
		return s.reporter.fail(req, about, err)
	}
	if isTransient(resp.StatusCode) {
		s.reporter.failed(about, &statusError{code: resp.StatusCode})
	}
	resp.Request = req
	return resp, nil
}

func isFetch(req *http.Request) bool {
	return req.Method == http.MethodGet || req.Method == http.MethodHead
}

// isUpload knows the requests by which npm and twine publish or withdraw a package.
// Those for a download-only host never get here.
func isUpload(req *http.Request) bool {
	return req.Method == http.MethodPut || req.Method == http.MethodDelete ||
		req.Method == http.MethodPost && strings.HasPrefix(req.Header.Get("Content-Type"), "multipart/form-data")
}
