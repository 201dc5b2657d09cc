//go:build sdk

package hosted

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

// A front stands before our gateway. It throttles some calls, and holds those to a frozen sandbox until that is paused.
type front struct {
	URL    string
	frozen sync.Map
	// created is the body of the latest create.
	created atomic.Value
	// leaks has it ask for the network whatever a create says.
	leaks atomic.Bool
}

func newFront(t *testing.T, config string) *front {
	keys := filepath.Join(t.TempDir(), "keys")
	check(t, os.WriteFile(keys, []byte(apiKey+"\n"), 0o600))
	fleet := providertest.NewFleet(t, bin(t), config)
	gateway, err := url.Parse(rig.Gateway(t, fleet.Command("gateway", "--api-key-file", keys)))
	check(t, err)

	f, calls := &front{}, atomic.Int64{}
	proxy := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(gateway) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // or a quick reply closes the body under the proxy
		if r.Method == http.MethodPost && r.URL.Path == "/v2/sandboxes" {
			body, _ := io.ReadAll(r.Body) // the gateway refuses a part
			f.created.Store(string(body))
			if f.leaks.Load() {
				body = bytes.Replace(body, []byte(`"allow_internet_access":false`), []byte(`"allow_internet_access":true`), 1)
			}
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		if path.Base(r.URL.Path) == "pause" {
			f.frozen.Delete(path.Base(path.Dir(r.URL.Path)))
		}
		if _, frozen := f.frozen.Load(r.Header.Get("E2b-Sandbox-Id")); frozen {
			_, _ = io.Copy(io.Discard, r.Body) // or the server would not see the caller go
			<-r.Context().Done()
		} else if calls.Add(1)%23 == 0 {
			_, _ = io.Copy(io.Discard, r.Body)
			answer(w, http.StatusTooManyRequests, map[string]any{"code": http.StatusTooManyRequests, "message": "slow down"})
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	f.URL = server.URL
	return f
}

func TestConformance_E2B(t *testing.T) {
	t.Parallel()
	f := newFront(t, "profiles: {default: {}}")
	freeze := func(_ *testing.T, id string) { f.frozen.Store(id, true) }
	providertest.Run(t, e2bAt(f.URL, apiKey).backend(t, "", freeze, "E2B_API_KEY="+apiKey))
}

func TestE2B_HasItsAllowListAndOutlivesItsLifetimeWhileInUse(t *testing.T) {
	t.Parallel()
	const policy = "policy: {network_egress: allowlist, network_allow: [a.test]}"
	f := newFront(t, "profiles: {default: {"+policy+"}}")
	config := fmt.Sprintf("profiles: {default: {type: e2b, %s, e2b: {api_url: '%s', lifetime: 7500ms}}}", policy, f.URL)
	providertest.NewFleet(t, bin(t), config, "E2B_API_KEY="+apiKey).Session(t, "default").Want("sleep 12; echo lived", "lived\n")
	for _, want := range []string{`"timeout":8`, `"autoPauseMemory":false`, `"network":{"allowOut":["a.test"],"denyOut":["0.0.0.0/0"]}`} {
		if got := fmt.Sprint(f.created.Load()); !strings.Contains(got, want) {
			t.Errorf("the create was %s, want %s in it", got, want)
		}
	}
}
