package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

const maxUpstreamReplyBytes = 16 << 10

// An upstream is the operator's proxy. No error says where it is or how to log in to it.
type upstream struct {
	host   address.Host
	secure bool
	login  string // a whole header line, or empty
}

func newUpstream(u *url.URL) (*upstream, error) {
	defaultPort, ok := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if !ok {
		return nil, errors.New("the upstream proxy must be an http:// or https:// URL")
	}
	host, err := address.Parse(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)))
	if err != nil {
		return nil, fmt.Errorf("the upstream proxy: %w", err)
	}
	proxy := &upstream{host: host, secure: u.Scheme == "https"}
	if u.User != nil {
		password, _ := u.User.Password()
		proxy.login = "Proxy-Authorization: " + basicAuth(u.User.Username(), password) + "\r\n"
	}
	return proxy, nil
}

func basicAuth(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// throughUpstream has the proxy connect to target. The proxy's own address is the operator's, and is not checked.
func (d *dialer) throughUpstream(ctx context.Context, target string) (net.Conn, error) {
	proxy := d.upstream
	ips, err := d.lookUp(ctx, proxy.host)
	if err != nil {
		return nil, upstreamFault(err)
	}
	raw, err := d.firstOf(ctx, ips, proxy.host.Port, d.connect)
	if err != nil {
		return nil, upstreamFault(err)
	}
	conn := raw
	if proxy.secure {
		conn = tls.Client(raw, &tls.Config{ServerName: proxy.host.Name, RootCAs: d.roots()})
	}
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	err = proxy.connect(conn, target)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		raw.Close()
		return nil, upstreamFault(err)
	}
	return conn, nil
}

func (u *upstream) connect(conn net.Conn, target string) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", target, u.login); err != nil {
		return err
	}
	// A byte at a time, since what follows the blank line is the origin's.
	var head []byte
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); {
		if len(head) == maxUpstreamReplyBytes {
			return faultError("its reply is too large")
		}
		if _, err := io.ReadFull(conn, b); err != nil {
			return err
		}
		head = append(head, b[0])
	}
	reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusProxyAuthRequired {
		return errProxyLogin
	}
	if reply.StatusCode/100 != 2 {
		return faultError(fmt.Sprintf("it answered %d", reply.StatusCode))
	}
	return nil
}

func upstreamFault(err error) error {
	err = sanitize(err)
	if errors.Is(err, errProxyLogin) || errors.Is(err, errCancelled) {
		return err
	}
	return faultError("the upstream proxy: " + err.Error())
}
