package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/tunnel"
)

// Serve serves one proxy connection from the sandbox, and closes it. It returns
// promptly when ctx ends. conn must honour deadlines, and its Close should end
// only what is sent, as that of a guest's stream does.
func (s *Scope) Serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	if s.audit.pace(ctx) != nil {
		return
	}
	limits := s.broker.limits
	open := int(s.open.Add(1))
	defer s.open.Add(-1)
	// Somewhat past the ceiling a request is still read, so that the denial can name its host.
	if open > 2*limits.Connections {
		s.record(permit{}, s.tooMany(address.Host{}), traffic{})
		return
	}

	c := &client{Conn: conn}
	defer context.AfterFunc(ctx, c.Interrupt)()
	_ = c.SetDeadline(time.Now().Add(limits.Handshake))
	host, early, err := readConnect(conn, limits.HeaderBytes)
	if errors.Is(err, errNoRequest) {
		return
	}
	c.early = early
	_ = c.SetDeadline(time.Time{})

	var p permit
	if err == nil {
		p, err = s.decide(host)
	}
	if err == nil && open > limits.Connections {
		err = s.tooMany(host)
	}
	if err == nil {
		err = s.carry(ctx, c, p)
	}
	if err != nil {
		s.record(p, err, traffic{})
		_ = c.SetDeadline(time.Now().Add(limits.Handshake))
		reply := answer(host, err) //nolint:bodyclose // Write closes it
		reply.Close = true
		_ = reply.Write(c)
	}
}

// carry takes a permitted connection down its lane. An error means that the client has had no answer yet.
func (s *Scope) carry(ctx context.Context, c *client, p permit) error {
	p.downloadOnly = s.downloadOnly(p)
	if s.inspects(p) || followsLink(ctx, s, overHTTPS(p.host)) {
		s.establish(ctx, c, p, "inspected", func(ctx context.Context) error { return s.inspect(ctx, c, p) })
		return nil
	}
	origin, err := s.broker.dialer.dial(ctx, p)
	if err != nil {
		return sanitize(err)
	}
	s.establish(ctx, c, p, "tunnel", func(ctx context.Context) error { return s.tunnel(ctx, c, origin, p.host) })
	return nil
}

// tunnel relays until the connection ends, or the scope's network no longer has its host. Its error is a denial.
func (s *Scope) tunnel(ctx context.Context, c *client, origin net.Conn, host address.Host) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go watch{scope: s, host: host}.run(ctx, stop)
	rules := tunnel.Rules{Host: host, Handshake: s.broker.limits.Handshake, NoPlainHTTP: s.broker.hasPackageRules(host.Name)}
	switch err := tunnel.Run(ctx, c, origin, rules); {
	case errors.Is(err, tunnel.ErrPlainHTTP):
		return deny(host, ruleHTTPSOnly, err.Error())
	case errors.Is(err, tunnel.ErrHostHeader), errors.Is(err, tunnel.ErrRequest):
		return deny(host, ruleHostHeader, err.Error())
	case err != nil:
		return deny(host, ruleServerName, err.Error())
	}
	if d, denied := errors.AsType[*denial](context.Cause(ctx)); denied {
		return d
	}
	return nil
}

func (s *Scope) inspects(p permit) bool {
	return s.downloadOnly(p) || s.broker.filtered[p.host] || s.broker.credentials[p.host] != nil
}

// establish accepts the CONNECT, runs the lane until it ends or falls idle, and records the outcome.
func (s *Scope) establish(ctx context.Context, c *client, p permit, lane string, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(ctx)
	var watchdog conc.WaitGroup
	defer watchdog.Wait()
	defer cancel()
	watchdog.Go(func() {
		c.awaitIdle(ctx, s.broker.limits.Idle)
		c.Interrupt()
		cancel()
	})

	// This goes round the counters. If it fails, so will the lane's first read.
	_, _ = io.WriteString(c.Conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	if err := run(ctx); err != nil {
		s.record(p, err, c.traffic())
		return
	}
	s.audit.allowed(p, lane, c.traffic())
}

func (s *Scope) tooMany(host address.Host) error {
	return deny(host, ruleConnections, fmt.Sprintf("the sandbox already has %d connections open", s.broker.limits.Connections)).
		withStatus(http.StatusTooManyRequests).withRetry("once some have closed")
}
