package tunnel

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

var web = address.Host{Name: "web.test", Port: address.HTTP}

const (
	ownGet   = "GET /100% HTTP/1.1\r\nHost: WEB.test:80\r\n\r\n"
	otherGet = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
	post     = "POST / HTTP/1.1\r\nHost: web.test\r\n"
	upgrade  = "GET / HTTP/1.1\r\nHost: web.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
)

// Of what a client sends, passes reaches the origin and stopped does not.
var plainCases = map[string]struct {
	passes, stopped string
	err             error
}{
	"two requests":               {passes: ownGet + ownGet},
	"a spare line":               {passes: ownGet, stopped: "\r\n"},
	"no host":                    {passes: "GET / HTTP/1.0\n\n"},
	"a long URL":                 {passes: "GET /" + strings.Repeat("a", 20_000) + " HTTP/1.1\r\nHost: web.test\r\n\r\n"},
	"a request as a body":        {passes: post + "Content-Length: 36\r\n\r\n" + otherGet + ownGet},
	"chunks and a trailer":       {passes: post + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Sum: 1\r\n\r\n" + ownGet},
	"a WebSocket":                {passes: upgrade + "\x81\x24" + otherGet},
	"ssh":                        {passes: "SSH-2.0-client\r\n\x00\x01"},
	"HTTP/2":                     {passes: http2Preface + "\r\n\r\nSM\r\n\r\n"},
	"text with no line end":      {passes: "hello"},
	"another host":               {"", otherGet, ErrHostHeader},
	"another host after a blank": {"", "\r\n" + otherGet, ErrHostHeader},
	"another host second":        {ownGet, otherGet, ErrHostHeader},
	"an upgrade that is ignored": {upgrade, otherGet, ErrHostHeader},
	"two hosts":                  {"", post + "Host: other.test\r\n\r\n", ErrHostHeader},
	"a whole URL":                {"", "GET http://other.test/ HTTP/1.1\r\nHost: web.test\r\n\r\n", ErrHostHeader},
	"a space before the colon":   {"", post + "Host : other.test\r\n\r\n", ErrRequest},
	"two lengths":                {"", post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", ErrRequest},
	"chunks in HTTP/1.0":         {"", "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", ErrRequest},
	"another protocol second":    {ownGet, "\x00\r\n\r\n", ErrRequest},
	"a long head":                {"", post + strings.Repeat("X-Filler: a\r\n", 6000) + "\r\n", ErrRequest},
}

func TestRelayRequests_HoldsEachRequestToItsHost(t *testing.T) {
	t.Parallel()
	for name, c := range plainCases {
		sent := c.passes + c.stopped
		for _, client := range []io.Reader{strings.NewReader(sent), iotest.OneByteReader(strings.NewReader(sent))} {
			var origin strings.Builder
			if err := relayRequests(&origin, bufio.NewReader(client), web); !errors.Is(err, c.err) || origin.String() != c.passes {
				t.Errorf("%s: the origin got %.200q and the error is %v, want %.200q and %v", name, origin.String(), err, c.passes, c.err)
			}
		}
	}
}

func TestRelayUnlessHTTP_DoesNotHoldABinaryGreetingBack(t *testing.T) {
	t.Parallel()
	const greeting = "U\x00\x00\x01" // a length comes first, as in MySQL
	var origin strings.Builder
	client := io.MultiReader(strings.NewReader(greeting), iotest.ErrReader(os.ErrDeadlineExceeded))
	if err := relayUnlessHTTP(&origin, bufio.NewReader(client)); origin.String() != greeting {
		t.Errorf("the origin got %q before the error %v, want %q", origin.String(), err, greeting)
	}
}

// FuzzRelayRequests has net/http read what passed, as an origin would.
func FuzzRelayRequests(f *testing.F) {
	for _, c := range plainCases {
		f.Add(c.passes + c.stopped)
	}
	f.Fuzz(func(t *testing.T, sent string) {
		var origin bytes.Buffer
		_ = relayRequests(&origin, bufio.NewReader(strings.NewReader(sent)), web)
		for in := bufio.NewReader(&origin); ; {
			r, err := http.ReadRequest(in)
			if err != nil || r.ProtoMajor != 1 {
				return
			}
			if named, _ := address.Parse(r.Host); r.Host != "" && named.Name != web.Name {
				t.Fatalf("a request for %q passed", r.Host)
			}
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				return
			}
		}
	})
}
