package egress_test

import (
	"fmt"
	"log"
	"net/http"
	"strings"
	"testing"
)

type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

// It is not parallel, since the standard log is the process's.
func TestSecret_ThatAnOriginSendsPastItsReplyIsNotLogged(t *testing.T) {
	logged := make(lines, 100)
	defer log.SetOutput(log.Writer())
	log.SetOutput(logged)
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx%s", r.Header.Get("X-Key"))
	}, nil)
	in.send("GET /")
	if line := await(t, logged, "the log line"); !strings.Contains(line, "Unsolicited") || strings.Contains(line, secret) {
		t.Errorf("the log has %q, want the origin's fault and not the secret", line)
	}
}
