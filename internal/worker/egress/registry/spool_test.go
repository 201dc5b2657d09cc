package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// largePackument makes one of about 2,000 bytes for each version, as it is read. Odd versions are young.
func largePackument(versions int) io.Reader {
	r, w := io.Pipe()
	go func() {
		padding := strings.Repeat("x", 1900)
		fmt.Fprint(w, `{"versions":{"0.0.0":{}`)
		for i := range versions {
			fmt.Fprintf(w, `,"1.0.%d":{"readme":"%s","dist":{"tarball":"https://npm.test/demo/-/demo-1.0.%[1]d.tgz"}}`, i, padding)
		}
		fmt.Fprint(w, `},"time":{"0.0.0":""`)
		for i := range versions {
			fmt.Fprintf(w, `,"1.0.%d":"%d-01-01T00:00:00Z"`, i, 2001+i%2*900)
		}
		fmt.Fprint(w, `}}`)
		w.Close()
	}()
	return r
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The heap is measured at the moment when the document, its index and the reply all exist. Parallel tests wait for this one.
func TestLargeIndex_IsNotHeldInMemory(t *testing.T) {
	const versions, size = 3000, 3000 * 2000
	dir := t.TempDir()
	f := NewFilter(Rules{MinAge: time.Hour}, []Registry{{Ecosystem: "node", URL: &url.URL{Host: "npm.test"}}}, dir).(*filter)
	s := f.Wrap(stub{largePackument(versions)}, func(egress.Package) {}).(*scope)
	req := httptest.NewRequest(http.MethodGet, "https://npm.test/demo", nil)
	before := liveBytes()
	done, err := s.loader.with(req, f.byHost["npm.test"][0], page{name: "demo"}, func(x index, q query) error {
		resp, err := s.render(req, x, q)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if grown := liveBytes() - before; grown > size/2 {
			t.Errorf("an index of %d bytes takes %d of memory, want under half", size, grown)
		}
		runtime.KeepAlive(x)
		body, err := io.ReadAll(resp.Body)
		if got := strings.Count(string(body), "readme"); got != versions/2 || int64(len(body)) != resp.ContentLength {
			t.Errorf("the reply has %d versions in %d bytes, want %d in %d", got, len(body), versions/2, resp.ContentLength)
		}
		return err
	})
	done()
	if left, _ := os.ReadDir(dir); err != nil || len(left) != 0 {
		t.Errorf("error = %v, and %v is left; want neither", err, left)
	}
}

// BenchmarkLargeIndex rewrites a packument of 39 MB.
func BenchmarkLargeIndex(b *testing.B) {
	body, _ := io.ReadAll(largePackument(19_500))
	f := NewFilter(Rules{MinAge: time.Hour}, []Registry{{Ecosystem: "node", URL: &url.URL{Host: "npm.test"}}}, b.TempDir())
	b.SetBytes(int64(len(body)))
	b.ReportAllocs()
	for b.Loop() {
		resp, err := f.Wrap(stub{bytes.NewReader(body)}, func(egress.Package) {}).RoundTrip(httptest.NewRequest(http.MethodGet, "https://npm.test/demo", nil))
		if err != nil || resp.StatusCode != http.StatusOK {
			b.Fatalf("index = %v, %v, want 200", resp, err)
		}
		resp.Body.Close()
	}
}

func TestSpool_SaysWhyItCannotStore(t *testing.T) {
	t.Parallel()
	s := &spool{dir: filepath.Join(t.TempDir(), "missing")}
	_, _ = s.Write(make([]byte, spoolBufferBytes+1))
	if err := s.flush(); !errors.Is(err, errSpool) || !errors.Is(err, os.ErrNotExist) || strings.Contains(err.Error(), s.dir) {
		t.Errorf("error = %v, want the cause with no path", err)
	}
}

func TestScan_RefusesAnOversizedValue(t *testing.T) {
	t.Parallel()
	huge := `{"a":"` + strings.Repeat("x", maxValueBytes+1<<16) + `"}`
	if err := scanObject(strings.NewReader(huge), func(s *scanner, _ string) error { return s.skip() }); !errors.Is(err, errValueTooLarge) {
		t.Errorf("scanObject: error = %v, want %v", err, errValueTooLarge)
	}
	if err := eachLine(strings.NewReader(huge), func([]byte, span) {}); !errors.Is(err, errValueTooLarge) {
		t.Errorf("eachLine: error = %v, want %v", err, errValueTooLarge)
	}
}
