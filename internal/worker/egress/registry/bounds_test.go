package registry

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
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
		if err := readBody(&spool{}, resp, limit); !errors.Is(err, want) {
			t.Errorf("%d bytes: error = %v, want %v", size, err, want)
		}
	}
}

func TestCache_ForgetsWhenFullOrOld(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c, src := newCache(), &source{}
		has := func(i int) bool {
			_, ok := c.find(src, target{path: strconv.Itoa(i)})
			return ok
		}
		for i := range cacheSize + 1 {
			file := target{path: strconv.Itoa(i)}
			c.add(src, "demo", []release{{file: file, version: "first"}, {file: file, version: "second"}})
		}
		if has(0) || !has(1) || !has(cacheSize) {
			t.Errorf("has the first, the second and the last = %t, %t, %t; want all but the first", has(0), has(1), has(cacheSize))
		}
		if got, _ := c.find(src, target{path: "1"}); got.version != "first" {
			t.Errorf("of two entries for one file, the %s counts", got.version)
		}
		time.Sleep(cacheLifetime)
		if has(cacheSize) {
			t.Error("an entry outlived its lifetime")
		}
	})
}
