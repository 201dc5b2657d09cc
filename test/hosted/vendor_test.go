//go:build sdk || live

package hosted

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func bin(t *testing.T) string {
	dir := os.Getenv("SANDYARD_TEST_BIN")
	if dir == "" {
		t.Fatal("run this test with `make test-hosted` or `make test-live`")
	}
	return dir
}

// A vendor is a service as the suite reaches it, without the provider.
type vendor struct {
	kind, url, header, key string
	// The paths of all sandboxes and of one, and the requests that stop and make one.
	all, one, stop, stopBody, createBody string
}

func daytonaAt(base, key string) vendor {
	return vendor{"daytona", base, "Authorization", "Bearer " + key, "/sandbox", "/sandbox/", "/stop", "", `{"labels":%s}`}
}

func e2bAt(base, key string) vendor {
	return vendor{"e2b", base, "X-API-Key", key, "/v2/sandboxes", "/sandboxes/", "/pause", `{"memory":false}`, `{"templateID":"base","timeout":600,"metadata":%s}`}
}

// A rented sandbox has the fields of both services.
type rented struct {
	ID, SandboxID, State string
	Labels, Metadata     map[string]string
}

func (r rented) id() string    { return r.ID + r.SandboxID }
func (r rented) running() bool { return r.State == "started" || r.State == "running" }

func (r rented) scope() (scope wire.Digest) {
	digits, _ := hex.DecodeString(r.Labels["sandyard_scope"] + r.Metadata["sandyard_scope"])
	copy(scope[:], digits)
	return scope
}

func (v vendor) call(t *testing.T, method, path, body string, out any) (header http.Header) {
	t.Helper()
	providertest.Eventually(t, "the service to stop throttling", func() bool {
		request, err := http.NewRequest(method, v.url+path, strings.NewReader(body))
		check(t, err)
		request.Header.Set(v.header, v.key)
		request.Header.Set("Content-Type", "application/json")
		response, err := (&http.Client{Timeout: providertest.Patience}).Do(request)
		check(t, err)
		defer response.Body.Close()
		switch header = response.Header; {
		case response.StatusCode == http.StatusTooManyRequests:
			return false
		case response.StatusCode >= http.StatusMultipleChoices:
			t.Fatalf("%s %s: %s", method, path, response.Status)
		case out != nil:
			check(t, json.NewDecoder(response.Body).Decode(out))
		}
		return true
	})
	return header
}

func (v vendor) list(t *testing.T) (all []rented) {
	for query := ""; ; {
		var page struct {
			Items      []rented
			NextCursor string
		}
		cursor := "cursor"
		if v.kind == "daytona" {
			v.call(t, http.MethodGet, v.all+query, "", &page)
		} else {
			cursor, page.NextCursor = "nextToken", v.call(t, http.MethodGet, v.all+query, "", &page.Items).Get("X-Next-Token")
		}
		if all = append(all, page.Items...); page.NextCursor == "" {
			return all
		}
		query = "?" + url.Values{cursor: {page.NextCursor}}.Encode()
	}
}

func (v vendor) idOf(t *testing.T, s *providertest.Session) string {
	for _, r := range v.list(t) {
		if r.scope() == s.Scope() {
			return r.id()
		}
	}
	t.Fatal("the session has no sandbox")
	return ""
}

func (v vendor) get(t *testing.T, id string) (r rented) {
	v.call(t, http.MethodGet, v.one+id, "", &r)
	return r
}

func (v vendor) scopes(t *testing.T, onlyRunning bool) (scopes []wire.Digest) {
	time.Sleep(20 * time.Millisecond) // the suite polls
	for _, r := range v.list(t) {
		if r.running() || !onlyRunning && !strings.HasPrefix(r.State, "destroy") {
			scopes = append(scopes, r.scope())
		}
	}
	return scopes
}

// backend takes what makes a sandbox stop answering.
func (v vendor) backend(t *testing.T, block string, freeze func(t *testing.T, id string), env ...string) providertest.Backend {
	return providertest.Backend{
		Bin: bin(t), Type: v.kind, Block: "api_url: " + v.url + "\n" + block, Env: env,
		Claims:   wire.Capabilities{Operations: wire.SandboxOps(), Languages: []string{"python"}, Isolation: wire.IsolationExternal, Movable: true, Collects: true},
		Freeze:   func(t *testing.T, s *providertest.Session) { freeze(t, v.idOf(t, s)) },
		Computes: func(t *testing.T, _ *providertest.Fleet) []wire.Digest { return v.scopes(t, true) },
		Volumes:  func(t *testing.T, _ *providertest.Fleet) []wire.Digest { return v.scopes(t, false) },
		RemoveCompute: func(t *testing.T, s *providertest.Session) {
			id := v.idOf(t, s)
			v.call(t, http.MethodPost, v.one+id+v.stop, v.stopBody, nil)
			providertest.Eventually(t, "the stop", func() bool { state := v.get(t, id).State; return state == "stopped" || state == "paused" })
		},
		RemoveVolume: func(t *testing.T, s *providertest.Session) { v.call(t, http.MethodDelete, v.one+v.idOf(t, s), "", nil) },
		Bystander: func(t *testing.T, _ *providertest.Fleet) func() {
			var r rented
			v.call(t, http.MethodPost, v.all, fmt.Sprintf(v.createBody, fmt.Sprintf(`{"sandyard_owner":"another","sandyard_scope":"%s"}`, wire.Digest{1})), &r)
			t.Cleanup(func() { v.call(t, http.MethodDelete, v.one+r.id(), "", nil) })
			providertest.Eventually(t, "the bystander to start", func() bool { return v.get(t, r.id()).running() })
			return func() {
				if !v.get(t, r.id()).running() {
					t.Error("another fleet's sandbox was stopped")
				}
			}
		},
	}
}
