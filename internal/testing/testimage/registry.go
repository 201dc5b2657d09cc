package testimage

import (
	"bytes"
	"crypto/rand"
	_ "crypto/sha256" // for digests
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// A Registry serves pulls over plain HTTP on loopback, until its test ends.
type Registry struct {
	// Host is 127.0.0.1 and a port.
	Host   string
	server *httptest.Server

	mu        sync.Mutex
	content   map[string]stored // by repository, a space, and tag or digest
	requests  []string
	intercept func(http.ResponseWriter, *http.Request) bool
}

type stored struct {
	oci.Descriptor
	data []byte
}

// A Ref names a pushed image in two ways: host/name:tag and host/name@digest.
type Ref struct{ Tagged, Pinned string }

// NewRegistry starts an empty registry that asks for no login.
func NewRegistry(t testing.TB) *Registry {
	t.Helper()
	r := &Registry{content: map[string]stored{}}
	r.server = httptest.NewServer(http.HandlerFunc(r.serve))
	r.Host = r.server.Listener.Addr().String()
	t.Cleanup(r.Close)
	return r
}

// Close takes the registry down.
func (r *Registry) Close() {
	r.server.CloseClientConnections()
	r.server.Close()
}

// Push stores an image as name:tag, or moves that tag. Several images make a multi-platform index.
func (r *Registry) Push(t testing.TB, name string, images ...Image) Ref {
	t.Helper()
	repository, tag, tagged := strings.Cut(name, ":")
	if !tagged {
		tag = "latest"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	top := Build(t, func(described oci.Descriptor, data []byte) {
		r.content[repository+" "+described.Digest.String()] = stored{described, data}
	}, images...)
	r.content[repository+" "+tag] = r.content[repository+" "+top.Digest.String()]
	return Ref{Tagged: r.Host + "/" + repository + ":" + tag, Pinned: r.Host + "/" + repository + "@" + top.Digest.String()}
}

// Requests lists those so far, each as its method, a space and its path.
func (r *Registry) Requests() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Intercept shows each request to answer first, which returns true if it has answered. It replaces
// any earlier one, and any login that was required. Nil removes it.
func (r *Registry) Intercept(answer func(http.ResponseWriter, *http.Request) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = answer
}

// RequireBasic refuses every request that lacks this login.
func (r *Registry) RequireBasic(user, password string) {
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		return !hasLogin(request, user, password) && challenge(w, `Basic realm="test"`)
	})
}

// RequireToken refuses every request that lacks a token, which /token gives for this login.
func (r *Registry) RequireToken(user, password string) {
	token := rand.Text()
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if request.URL.Path == "/token" && hasLogin(request, user, password) {
			fmt.Fprintf(w, `{"token": %q}`, token)
			return true
		}
		return request.Header.Get("Authorization") != "Bearer "+token && challenge(w, `Bearer realm="http://`+r.Host+`/token",service="test"`)
	})
}

func hasLogin(request *http.Request, user, password string) bool {
	gotUser, gotPassword, _ := request.BasicAuth()
	return gotUser == user && gotPassword == password
}

func challenge(w http.ResponseWriter, how string) bool {
	w.Header().Set("WWW-Authenticate", how)
	http.Error(w, `{"errors": [{"code": "UNAUTHORIZED"}]}`, http.StatusUnauthorized)
	return true
}

// AuthFile writes a login in Docker's format, and returns the file's path.
func AuthFile(t testing.TB, host, user, password string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	login := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	check(t, os.WriteFile(path, fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, host, login), 0o600))
	return path
}

var contentPath = regexp.MustCompile(`^/v2/(.+)/(?:manifests|blobs)/([^/]+)$`)

func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requests = append(r.requests, request.Method+" "+request.URL.Path)
	intercept := r.intercept
	found, ok := r.content[contentPath.ReplaceAllString(request.URL.Path, "$1 $2")]
	r.mu.Unlock()
	if intercept != nil && intercept(w, request) || request.URL.Path == "/v2/" {
		return
	}
	if !ok {
		http.Error(w, `{"errors": [{"code": "MANIFEST_UNKNOWN"}]}`, http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", found.MediaType)
	w.Header().Set("Docker-Content-Digest", found.Digest.String())
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(found.data))
}
