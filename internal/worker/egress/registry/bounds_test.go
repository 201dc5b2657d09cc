package registry

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"
)

func TestReadBody_CountsDecompressedBytes(t *testing.T) {
	t.Parallel()
	const limit = 1 << 16
	for size, want := range map[int]error{limit: nil, limit + 1: errUnusable} {
		var body bytes.Buffer
		w := gzip.NewWriter(&body)
		_, _ = w.Write(make([]byte, size))
		w.Close()
		resp := &http.Response{Header: http.Header{"Content-Encoding": {"gzip"}}, Body: io.NopCloser(&body)}
		if _, err := readBody(resp, limit); !errors.Is(err, want) {
			t.Errorf("%d bytes: error = %v, want %v", size, err, want)
		}
	}
}

func TestCache_ForgetsWhenFullOrOld(t *testing.T) {
	t.Parallel()
	now := time.Now()
	c, src := newCache(func() time.Time { return now }), &source{}
	has := func(i int) bool {
		_, ok := c.find(src, strconv.Itoa(i), target{})
		return ok
	}
	const last = 2 * generationSize
	for i := range last + 1 {
		c.add(src, strconv.Itoa(i), []release{{}})
	}
	if has(0) || !has(last-1) || !has(last) {
		t.Errorf("has the first, and the last two = %t, %t, %t; want only the last two", has(0), has(last-1), has(last))
	}
	if now = now.Add(cacheLifetime); has(last) {
		t.Error("an entry outlived its lifetime")
	}
}
