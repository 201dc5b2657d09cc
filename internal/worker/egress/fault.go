package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A faultError says, in the broker's own words, why an allowed host could not be reached.
type faultError string

func (f faultError) Error() string { return string(f) }

// The faults that are not the network's.
const (
	errCancelled  = faultError("cancelled")
	errHandshake  = faultError("the client gave up the TLS handshake; it may not trust the scope's CA, or speak neither HTTP/1.1 nor HTTP/2")
	errUntrusted  = faultError("the worker does not trust the certificate that it was shown")
	errProxyLogin = faultError("the upstream proxy: it answered 407, so the login in egress.upstream_proxy is missing or wrong")
)

// sanitize returns err as a denial or a faultError. The text of other errors is
// dropped: it can quote what an origin sent, and so a secret.
func sanitize(err error) error {
	if d, ok := errors.AsType[*denial](err); ok {
		return d
	}
	if f, ok := errors.AsType[faultError](err); ok {
		return f
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errUntrusted
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return faultError(errno.Error())
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return faultError("timed out")
	}
	if errors.Is(err, context.Canceled) {
		return errCancelled
	}
	return faultError("the connection failed or the reply was malformed")
}

// describeFault is written for a model to read. err has been sanitized.
func describeFault(host address.Host, err error) string {
	advice := "Trying again may help"
	switch {
	case errors.Is(err, errProxyLogin):
		advice = "Trying again can help only once an operator has corrected it"
	case errors.Is(err, errUntrusted):
		advice = "Trying again can help only once the certificate is valid, or an operator has put its root in egress.ca_file"
	}
	return fmt.Sprintf("%s is allowed but could not be reached: %s. %s.", host, printable(err.Error()), advice)
}

// faultNotice reports false if it was the client that gave up, since that is no news to a job.
func faultNotice(host address.Host, err error) (wire.Notice, bool) {
	notice := wire.Notice{Code: wire.NoticeEgressFailed, Message: describeFault(host, err)}
	return notice, !errors.Is(err, errCancelled) && !errors.Is(err, errHandshake)
}
