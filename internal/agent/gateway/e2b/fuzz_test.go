package e2b

import (
	"net/http"
	"net/url"
	"testing"
)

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
