package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestGatewayFront(t *testing.T) {
	t.Parallel()
	const key = "e2b_0123456789abcdef0123456789abcdef"
	f := startedFleet(t, fleetPlainConfig)
	mistaken := writeFile(t, t.TempDir(), "keys", "\nci "+key+"\n")
	if said := providertest.Start(t, f.Command("gateway", "--listen", "127.0.0.1:0", "--api-key-file", mistaken)).Wait().WantStatus(1).WantInStderr("keys:2: ").Stderr; strings.Contains(said, key) {
		t.Errorf("the error quotes the key: %s", said)
	}
	url := rig.Gateway(t, f.Command("gateway", "--api-key-file", writeFile(t, t.TempDir(), "keys", `E2B_API_KEY="`+key+`" # ci`)))
	send := func(request string) net.Conn {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		check(t, conn.SetDeadline(time.Now().Add(testfleet.Timeout)))
		_, err = io.WriteString(conn, request)
		check(t, err)
		return conn
	}
	wantReply := func(conn net.Conn, status int) {
		t.Helper()
		reply, err := io.ReadAll(conn) // to the gateway's hang-up
		check(t, err)
		wantContains(t, string(reply), fmt.Sprintf("HTTP/1.1 %d", status))
	}

	const host, unfinished = " HTTP/1.1\r\nHost: localhost\r\n", "Content-Length: 2\r\n\r\n{"
	slow := send("POST /sandboxes" + host + "X-API-Key: " + key + "\r\nConnection: close\r\n" + unfinished)
	strangers := map[net.Conn]int{}
	for range 50 {
		for request, status := range map[string]int{
			"POST /sandboxes" + host + unfinished:                          http.StatusUnauthorized,
			"POST /mcp" + host + "Transfer-Encoding: chunked\r\n\r\n":      http.StatusUnauthorized,
			"POST /unknown" + host + unfinished:                            http.StatusNotImplemented,
			"POST /mcp" + host + "Origin: https://a.test\r\n" + unfinished: http.StatusForbidden,
			"GET /v2/sandboxes" + host + "\r\n":                            http.StatusUnauthorized,
		} {
			strangers[send(request)] = status
		}
	}
	for conn, status := range strangers {
		wantReply(conn, status)
	}
	_, err := io.WriteString(slow, "}")
	check(t, err)
	wantReply(slow, http.StatusCreated)

	testfleet.Await(t, "guesses to be refused", func() bool {
		reply, _ := io.ReadAll(send("GET /v2/sandboxes" + host + "X-API-Key: wrong\r\n\r\n"))
		return strings.HasPrefix(string(reply), "HTTP/1.1 429")
	})
	wantReply(send("GET /v2/sandboxes"+host+"X-API-Key: "+key+"\r\nConnection: close\r\n\r\n"), http.StatusOK)
}
