package image

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"oras.land/oras-go/v2/registry/remote/retry"
)

const (
	maxRetries    = 4
	maxRetryAfter = time.Minute
	maxRedirects  = 10
	// maxDownloads is how many layers of one pull may be downloading or waiting to be unpacked.
	maxDownloads = 4
	// silenceTimeout ends a connection on which nothing arrives.
	silenceTimeout = 30 * time.Second
)

// errAuthFile stands for every failure to get a login, since those errors may quote one.
var errAuthFile = errors.New("the worker cannot read images.auth_file, or the credential helper that it names has failed")

func newClient(authFile string) *auth.Client {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: dial, IdleConnTimeout: silenceTimeout / 2, MaxIdleConnsPerHost: maxDownloads}
	client := &auth.Client{
		Client: &http.Client{
			Transport:     &retry.Transport{Base: transport, Policy: func() retry.Policy { return retryPolicy{} }},
			CheckRedirect: checkRedirect,
		},
		Header: http.Header{"User-Agent": {"sandyard"}},
		Cache:  auth.NewCache(),
	}
	if authFile != "" {
		client.Credential = func(ctx context.Context, host string) (auth.Credential, error) { return login(ctx, authFile, host) }
	}
	return client
}

// login reads the file each time, so that a changed password needs no restart.
func login(ctx context.Context, authFile, host string) (auth.Credential, error) {
	if _, err := os.Stat(authFile); err != nil {
		return auth.EmptyCredential, errAuthFile
	}
	store, err := credentials.NewStore(authFile, credentials.StoreOptions{})
	if err != nil {
		return auth.EmptyCredential, errAuthFile
	}
	found, err := credentials.Credential(store)(ctx, host)
	if err != nil {
		return auth.EmptyCredential, errAuthFile
	}
	return found, nil
}

// checkRedirect keeps a remote registry from sending the worker to the plain HTTP services around it.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= maxRedirects {
		return errors.New("it redirects too often")
	}
	if next.URL.Scheme != "https" && via[0].URL.Scheme == "https" {
		return errors.New("it redirects from HTTPS to plain HTTP")
	}
	return nil
}

func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return host == "localhost" || err == nil && address.IsLoopback()
}

// retryPolicy differs from the library's in that it never comes back before Retry-After says, whatever the status.
type retryPolicy struct{}

func (retryPolicy) Retry(attempt int, response *http.Response, err error) (time.Duration, error) {
	const giveUp = -1
	passing, _ := retry.DefaultPredicate(response, err) // its error is err, which the transport returns
	if attempt >= maxRetries || !passing && !errors.Is(err, io.EOF) {
		return giveUp, nil
	}
	wait := retry.DefaultBackoff(attempt, nil)
	if response != nil {
		wait = max(wait, retryAfter(response.Header.Get("Retry-After")))
	}
	if wait > maxRetryAfter {
		return giveUp, nil
	}
	return wait, nil
}

func retryAfter(header string) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(header, 10, 32) // zero if it is no number, and the largest if it is too large
	return time.Duration(seconds) * time.Second
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: silenceTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return timedConn{conn}, nil
}

// A timedConn fails a read after silenceTimeout.
type timedConn struct{ net.Conn }

func (c timedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(silenceTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
