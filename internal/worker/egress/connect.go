package egress

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

var errNoRequest = errors.New("the client left or fell silent before its request was whole")

// readConnect reads a proxy request of at most limit bytes, and returns its host
// and any bytes that it read beyond it. The error is errNoRequest or a *denial.
// Only the request line counts: no header changes a decision or goes further.
func readConnect(r io.Reader, limit int) (host address.Host, early []byte, err error) {
	limited := &io.LimitedReader{R: r, N: int64(limit)}
	lines := bufio.NewReader(limited)
	var verdict error
	for first := true; ; first = false {
		line, err := lines.ReadString('\n')
		if err != nil && limited.N == 0 {
			return host, nil, deny(host, ruleHeaderBytes, fmt.Sprintf("the request's header is over %d bytes", limit)).
				withStatus(http.StatusRequestHeaderFieldsTooLarge)
		}
		if err != nil {
			return host, nil, errNoRequest
		}
		line = strings.TrimRight(line, "\r\n")
		if first {
			host, verdict = parseRequestLine(line)
		}
		if line == "" {
			early, _ = lines.Peek(lines.Buffered())
			return host, early, verdict
		}
	}
}

func parseRequestLine(line string) (address.Host, error) {
	words := strings.SplitN(line, " ", 3)
	if len(words) != 3 || words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0" {
		return address.Host{}, deny(address.Host{}, ruleMalformed, "the proxy speaks only HTTP/1").withStatus(http.StatusBadRequest)
	}
	method, target := words[0], words[1]
	if method != http.MethodConnect {
		host := hostOfURL(target)
		return host, deny(host, ruleHTTPSOnly, "this request must go through the proxy by CONNECT, as that for an https:// URL does").
			withStatus(http.StatusMethodNotAllowed)
	}
	host, err := address.Parse(target)
	if err != nil {
		return host, deny(host, ruleMalformed, "the target of CONNECT is invalid: "+err.Error()).withStatus(http.StatusBadRequest)
	}
	return host, nil
}

// hostOfURL returns the host of a plain proxy request, or zero.
func hostOfURL(target string) address.Host {
	u, err := url.Parse(target)
	if err != nil {
		return address.Host{}
	}
	if u.Scheme == "http" && u.Port() == "" {
		u.Host += ":80"
	}
	host, _ := address.Parse(u.Host)
	return host
}
