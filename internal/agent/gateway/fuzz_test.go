package gateway

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// FuzzUnquote requires that a process is listed with the words that it was started with.
func FuzzUnquote(f *testing.F) {
	f.Add("/bin/bash\x00-c\x00echo 'a b' \"\\$c\"\n")
	f.Fuzz(func(t *testing.T, words string) {
		r := wire.ExecutionRequest{Op: wire.OpRun, Profile: "p", Session: "s", Argv: strings.Split(words, "\x00")}
		if r.Validate() != nil {
			return
		}
		if got := unquote(audit.Summary(&r, 8*len(words))); !slices.Equal(got, r.Argv) {
			t.Errorf("listed as %q, want %q", got, r.Argv)
		}
	})
}

func FuzzParseListing(f *testing.F) {
	f.Add("state=running,paused&limit=5&order=asc&startedAfter=2026-01-01T00:00:00Z", "a=b&c", "%20 +")
	f.Fuzz(func(t *testing.T, query, name, value string) {
		q, _ := url.ParseQuery(query)
		if l, err := parseListing(q); err != nil && asFailure(err).Code != http.StatusBadRequest || err == nil && (l.limit < 1 || l.limit > maxPage || l.direction*l.direction != 1) {
			t.Errorf("parseListing = %+v, %v; want a page or a bad request", l, err)
		}
		asSDKsDo := url.Values{url.PathEscape(name): {url.PathEscape(value)}}.Encode()
		if l, err := parseListing(url.Values{"metadata": {asSDKsDo}}); err != nil || len(l.metadata) != 1 || l.metadata[name] != value {
			t.Errorf("the metadata = %q, %v; want %q: %q", l.metadata, err, name, value)
		}
	})
}
