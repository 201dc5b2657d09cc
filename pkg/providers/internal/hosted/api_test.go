package hosted

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/remote"
)

func TestTry_HeedsARetryAfterOfAnyName(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(r.URL.Path[1:], "7")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	api := API{URL: server.URL, KeyHeader: "Key", Key: func() (string, error) { return "key", nil }}
	for header, want := range map[string]time.Duration{"Retry-After": 7 * time.Second, "retry-after-sandbox-create": 7 * time.Second, "Other": 0} {
		err := api.Try(t.Context(), Call{Method: http.MethodGet, Path: "/" + header})
		if got, ok := errors.AsType[*remote.TransientError](err); !ok || got.After != want {
			t.Errorf("%s gave %#v, want a pause of %v", header, err, want)
		}
	}
}
