package server

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func forOrigin(request string) (target, sent string, err error) {
	r, err := readPlainRequest(strings.NewReader(request))
	if err != nil {
		return "", "", err
	}
	all, err := io.ReadAll(r.forOrigin())
	return r.target(), string(all), err
}

const secondRequest = "GET http://b.test/ HTTP/1.1\r\nCookie: for b\r\n\r\n"

var plainRequests = []struct{ request, target, sent string }{
	{
		"GET http://a.test HTTP/1.1\r\nHost: b.test\r\nProxy-Connection: keep-alive\r\nProxy-Authorization: x\r\n\r\n" + secondRequest,
		"a.test:80", "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n",
	},
	{"GET http://[::1]:81?a=/b HTTP/1.0\n\n", "[::1]:81", "GET /?a=/b HTTP/1.0\r\nHost: [::1]:81\r\nConnection: close\r\n\r\n"},
	{
		"PUT http://user@a.test//{x}%2F HTTP/1.1\r\nContent-Length: 2\r\n\r\nab" + secondRequest,
		"a.test:80", "PUT //{x}%2F HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\nContent-Length: 2\r\n\r\nab",
	},
	{
		"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nSum: 1\r\n\r\n" + secondRequest,
		"a.test:80", "PUT / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n2\r\nab\r\n0\r\nSum: 1\r\n\r\n",
	},
	{
		"GET http://a.test/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframes",
		"a.test:80", "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframes",
	},
}

func TestPlainRequest_ReachesItsOriginAlone(t *testing.T) {
	t.Parallel()
	for _, c := range plainRequests {
		if target, sent, err := forOrigin(c.request); err != nil || target != c.target || sent != c.sent {
			t.Errorf("%q goes to %s as %q, %v\nwant %s and %q", c.request, target, sent, err, c.target, c.sent)
		}
	}
}

func TestPlainRequest_IsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for request, want := range map[string]string{
		"GET http://a.test/ HTTP/1.1\r\nX: " + strings.Repeat("x", maxHeadBytes) + "\r\n\r\n": "over 64 KiB",
		"GET http:///path HTTP/1.1\r\n\r\n":                                                   "no host",
		"GET http://a%0d%0a/ HTTP/1.1\r\n\r\n":                                                "not well-formed",
	} {
		if _, _, err := forOrigin(request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %q", request, err, want)
		}
	}
}

func FuzzPlainRequest(f *testing.F) {
	for _, c := range plainRequests {
		f.Add(c.request)
	}
	f.Fuzz(func(t *testing.T, request string) {
		peekRequest(bufio.NewReader(strings.NewReader(request)))
		target, sent, err := forOrigin(request)
		if strings.ContainsAny(target, " \r\n") {
			t.Fatalf("the target %q would change its CONNECT", target)
		}
		if err != nil {
			return
		}
		in := bufio.NewReader(strings.NewReader(sent))
		again, err := http.ReadRequest(in)
		if err != nil {
			return // as the origin will find
		}
		_, err = io.Copy(io.Discard, again.Body)
		if rest, _ := io.ReadAll(in); err == nil && len(rest) > 0 && again.Header.Get("Upgrade") == "" {
			t.Fatalf("%q follows the request in %q", rest, sent)
		}
	})
}

var plainReplies = map[string]string{
	"HTTP/1.1 200 OK\r\nconnection: keep-alive\r\nA: b\r\n\r\nConnection: body\n": "HTTP/1.1 200 OK\r\nConnection: close\r\nA: b\r\n\r\nConnection: body\n",
	"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 Done\r\n\r\n":                      "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 Done\r\nConnection: close\r\n\r\n",
	"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\n\r\nframes":                 "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\n\r\nframes",
	"SSH-2.0-mock\r\n": "SSH-2.0-mock\r\n",
	"":                 "",
}

func TestLastReply_TellsTheClientToClose(t *testing.T) {
	t.Parallel()
	for reply, want := range plainReplies {
		if got, err := io.ReadAll(lastReply(bufio.NewReader(strings.NewReader(reply)))); err != nil || string(got) != want {
			t.Errorf("%q became %q, %v, want %q", reply, got, err, want)
		}
	}
}

func FuzzLastReply(f *testing.F) {
	for reply := range plainReplies {
		f.Add([]byte(reply))
	}
	others := func(text []byte) [][]byte {
		return slices.DeleteFunc(slices.Collect(bytes.Lines(text)), func(line []byte) bool {
			return bytes.HasPrefix(bytes.ToLower(line), []byte("connection:"))
		})
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		got, err := io.ReadAll(lastReply(bufio.NewReaderSize(bytes.NewReader(reply), 32)))
		if err != nil || !slices.EqualFunc(others(got), others(reply), bytes.Equal) {
			t.Fatalf("%q became %q, %v", reply, got, err)
		}
	})
}

func TestOwnInHosts_TakesOnlyTheSandboxsAddresses(t *testing.T) {
	t.Parallel()
	hosts := "\ufeff127.0.0.2 app\r\n# 127.0.0.3 app\n11.0.0.1 app\n::1\tother APP # app\n127.0.0.4 apple\nbroken app\n"
	if got, want := ownInHosts([]byte(hosts), "app"), []string{"127.0.0.2", "::1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
