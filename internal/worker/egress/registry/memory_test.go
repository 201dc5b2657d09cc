package registry

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

const smallIndex = `{"name":"demo","versions":{"1.0.0":{"dist":{"tarball":"https://npm.test/demo/-/demo-1.0.0.tgz"}}}}`

// A stub registry answers every request with its body.
type stub struct{ body io.Reader }

func (s stub) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(s.body)}, nil
}

// openIndex asks for an index in a new scope of a new profile.
func openIndex(t *testing.T, m *memory, from io.Reader) io.ReadCloser {
	f := NewFilter(Rules{}, []Registry{{Ecosystem: "node", URL: &url.URL{Scheme: "https", Host: "npm.test"}}}, t.TempDir()).(*filter)
	if f.memory != workerMemory {
		t.Error("a filter has memory of its own")
	}
	f.memory = m
	req := httptest.NewRequest(http.MethodGet, "https://npm.test/demo", nil)
	resp, err := f.Wrap(stub{from}, func(egress.Package) {}).RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Errorf("index = %v, %v, want 200", resp, err)
		return http.NoBody
	}
	return resp.Body
}

func TestMemory_DropsTheOldestUnreadIndexOfAnyScope(t *testing.T) {
	t.Parallel()
	m := &memory{parsing: semaphore.NewWeighted(1), limit: keptPerWorker}
	bodies := []io.ReadCloser{openIndex(t, m, strings.NewReader(smallIndex))}
	m.limit = 2 * m.used
	for range 2 {
		bodies = append(bodies, openIndex(t, m, strings.NewReader(smallIndex)))
	}
	for i, want := range []error{errDropped, nil, nil} {
		if _, err := io.ReadAll(bodies[i]); !errors.Is(err, want) {
			t.Errorf("index %d: error = %v, want %v", i, err, want)
		}
		bodies[i].Close()
	}
	if m.used != 0 {
		t.Errorf("%d bytes are still counted, want 0", m.used)
	}
}

func TestMemory_BoundsTheIndexesBeingReadAcrossProfiles(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		m := &memory{parsing: semaphore.NewWeighted(1), limit: keptPerWorker}
		slow, feed := io.Pipe()
		second := strings.NewReader(smallIndex)
		for _, from := range []io.Reader{slow, second} {
			go func() { openIndex(t, m, from).Close() }()
			synctest.Wait()
		}
		if second.Len() != len(smallIndex) {
			t.Error("the second index was read while the first held the only slot")
		}
		_, _ = io.WriteString(feed, smallIndex)
		feed.Close()
		if synctest.Wait(); second.Len() != 0 {
			t.Error("the second index was not read after the first")
		}
	})
}
