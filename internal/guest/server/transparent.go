package server

import (
	"net"
	"strconv"

	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// A transparentProxy serves programs that know nothing of the proxy: it answers their
// queries with stand-in addresses, and turns a connection to one of those into a CONNECT.
type transparentProxy struct {
	*proxy
	resolver standin.Resolver
}

// listenTransparently starts one, which shares p's room. It needs Options.Redirected.
func listenTransparently(p *proxy, early net.PacketConn) error {
	t := &transparentProxy{proxy: p, resolver: standin.Resolver{
		Table: new(standin.Table), Hostname: p.hostname,
		Allows: func(name string) (bool, error) { return p.broker.ask(stream.Lookup{Name: name}) },
	}}
	queries, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(standin.ListenAddress))
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(standin.ListenAddress))
	if err != nil {
		_ = queries.Close()
		return err
	}
	go t.resolver.ServeUDP(queries)
	if early != nil {
		go t.resolver.ServeUDP(early)
	}
	go Accept(listener, t.admit)
	return nil
}

// admit refuses a connection that there is no room for: its client believes itself connected, and would not know why it waits.
func (t *transparentProxy) admit(conn net.Conn) {
	select {
	case t.room <- struct{}{}:
		go func() {
			defer func() { <-t.room }()
			defer conn.Close()
			t.serve(conn.(*net.TCPConn))
		}()
	default:
		reset(conn)
	}
}

func (t *transparentProxy) serve(conn *net.TCPConn) {
	to, err := standin.Destination(conn)
	if err != nil {
		reset(conn)
		return
	}
	if to == standin.ResolverAddress {
		t.resolver.ServeTCP(conn)
		return
	}
	name, known := t.resolver.Table.Name(to.Addr())
	if !known {
		_, _ = t.resolver.Allows(to.Addr().String()) // the broker allows no address, and tells the job so
		reset(conn)
		return
	}
	tunnel, _ := t.broker.connect(net.JoinHostPort(name, strconv.Itoa(int(to.Port()))))
	if tunnel == nil {
		reset(conn)
		return
	}
	tunnel.carry(end{conn, conn}, tunnel.in)
}
