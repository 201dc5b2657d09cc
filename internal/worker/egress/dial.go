package egress

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

const errUnresolved = faultError("the name does not resolve")

// A dialer makes every outer connection.
type dialer struct {
	allowPrivate []netip.Prefix
	upstream     *upstream // nil to dial directly
	timeout      time.Duration
	roots        func() *x509.CertPool
	resolve      func(context.Context, string) ([]netip.Addr, error)
	connect      func(context.Context, netip.AddrPort) (net.Conn, error)
}

func newDialer(cfg Config, timeout time.Duration, extraRoots []byte) (*dialer, error) {
	d := &dialer{
		allowPrivate: slices.Clone(cfg.AllowPrivate),
		timeout:      timeout,
		roots:        sync.OnceValue(func() *x509.CertPool { return trustedRoots(extraRoots) }),
		resolve:      cfg.Resolve,
		connect:      cfg.Dial,
	}
	if d.resolve == nil {
		d.resolve = systemResolve
	}
	if d.connect == nil {
		d.connect = systemConnect
	}
	var err error
	if cfg.UpstreamProxy != nil {
		d.upstream, err = newUpstream(cfg.UpstreamProxy)
	}
	return d, err
}

// dial resolves the host once, checks every address, and connects to one of those.
func (d *dialer) dial(ctx context.Context, p permit) (net.Conn, error) {
	ips, err := d.lookUp(ctx, p.host)
	if err != nil {
		if d.upstream == nil || ctx.Err() != nil {
			return nil, err
		}
		if !p.listed {
			return nil, deny(p.host, ruleUpstream, "the worker cannot resolve the name, and leaves only names in network_allow to the upstream proxy")
		}
		ctx, cancel := context.WithTimeout(ctx, d.timeout)
		defer cancel()
		return d.throughUpstream(ctx, p.host.WithPort())
	}
	for _, ip := range ips {
		if err := d.check(p.host, ip); err != nil {
			return nil, err
		}
	}
	if d.upstream == nil {
		return d.firstOf(ctx, ips, p.host.Port, d.connect)
	}
	return d.firstOf(ctx, ips, p.host.Port, func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return d.throughUpstream(ctx, to.String())
	})
}

// check leaves the address out of its denial, or a sandbox could map the network by asking.
func (d *dialer) check(host address.Host, ip netip.Addr) error {
	switch address.Classify(ip) {
	case address.Public:
		return nil
	case address.Private:
		if address.Within(d.allowPrivate, ip) {
			return nil
		}
		return deny(host, rulePrivate, "it has a private or loopback address that this profile does not list")
	case address.Special:
	}
	return deny(host, ruleSpecial, "it has a cloud metadata, link-local or other special-purpose address, which no profile can allow")
}

// lookUp returns at least one address, or an error.
func (d *dialer) lookUp(ctx context.Context, host address.Host) ([]netip.Addr, error) {
	if ip, ok := host.IP(); ok {
		return []netip.Addr{ip}, nil
	}
	if host.Name == "localhost" || strings.HasSuffix(host.Name, ".localhost") { // RFC 6761
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	ips, err := d.resolve(ctx, host.Name)
	if err != nil || len(ips) == 0 {
		return nil, errUnresolved
	}
	return ips, nil
}

// firstOf tries the addresses in turn. Each but the last gets half the time that
// is left, so one that is silent does not use up the others' chance.
func (d *dialer) firstOf(
	ctx context.Context, ips []netip.Addr, port uint16, connect func(context.Context, netip.AddrPort) (net.Conn, error),
) (conn net.Conn, err error) {
	deadline := time.Now().Add(d.timeout)
	for i, ip := range ips {
		share := time.Until(deadline)
		if i < len(ips)-1 {
			share /= 2
		}
		attempt, cancel := context.WithTimeout(ctx, share)
		conn, err = connect(attempt, netip.AddrPortFrom(ip, port))
		cancel()
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return conn, err
}

func systemResolve(ctx context.Context, name string) ([]netip.Addr, error) {
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return nil, fmt.Errorf("resolve: %w", err)
	}
	for i, ip := range ips {
		ips[i] = ip.Unmap() // Go gives some plain IPv4 answers in mapped form
	}
	return ips, nil
}

func systemConnect(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}
