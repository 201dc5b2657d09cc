package registry

import (
	"net/http"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func isNPMAudit(src *source, method, path string) bool {
	return src.ecosystem == wire.EcosystemNode && method == http.MethodPost && strings.HasPrefix(path, "-/npm/v1/security/")
}

// isUpload knows the requests by which npm and twine publish or withdraw a package.
// Those for a download-only host never get here.
func isUpload(req *http.Request) bool {
	return req.Method == http.MethodPut || req.Method == http.MethodDelete ||
		req.Method == http.MethodPost && strings.HasPrefix(req.Header.Get("Content-Type"), "multipart/form-data")
}

// send passes a request on with its body.
func (s *scope) send(req *http.Request) (*http.Response, error) {
	out := outbound(req.Context(), req, req.Method, req.URL, "Accept", "Content-Type", "Content-Encoding", "Npm-Otp")
	out.Body, out.ContentLength = req.Body, req.ContentLength
	return s.next.RoundTrip(out)
}

// upload gives the client only the status, unless that is an error's. A server
// that ignores the method would answer with any file, or with the way to it.
func (s *scope) upload(req *http.Request) (*http.Response, error) {
	resp, err := s.send(req)
	if err != nil || resp.StatusCode >= http.StatusBadRequest {
		return resp, err
	}
	resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return explain(req, http.StatusBadGateway, "the registry redirected the upload, which Sandyard does not follow while package_install rules apply"), nil
	}
	return reply(req, resp.StatusCode, "text/plain", nil), nil
}
