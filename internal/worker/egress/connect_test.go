package egress

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

func FuzzReadConnect(f *testing.F) {
	const limit = 128
	for _, seed := range []string{
		"CONNECT api.test:443 HTTP/1.1\r\nHost: other.test\r\n\r\nearly", "CONNECT [::ffff:1.2.3.4]:1 HTTP/1.0\n\n",
		"CONNECT 0x7f.1 HTTP/1.1\r\n\r\n", "GET http://api.test/\x1b HTTP/1.1\r\n\r\n", "\r\n", "\x16\x03\x01", strings.Repeat("x", limit+1),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := strings.NewReader(text)
		host, early, err := readConnect(r, limit)
		if read := len(text) - r.Len(); read > limit {
			t.Fatalf("read %d bytes, want at most %d", read, limit)
		}
		if d, denied := errors.AsType[*denial](err); denied {
			if strings.ContainsFunc(d.Error(), func(r rune) bool { return r < ' ' }) {
				t.Fatalf("the denial %q is not printable", d)
			}
			return
		}
		if errors.Is(err, errNoRequest) {
			return
		}
		rest, _ := io.ReadAll(r)
		if err != nil || !strings.HasPrefix(text, "CONNECT ") || !strings.HasSuffix(text, "\n"+string(early)+string(rest)) {
			t.Fatalf("readConnect = %v, %q, %v", host, early, err)
		}
		if again, err := address.Parse(host.String()); err != nil || again != host {
			t.Fatalf("%v reads back as %v, %v", host, again, err)
		}
	})
}
