package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// maxProxied is above the broker's own ceiling, whose refusal says more.
const maxProxied = 288

const noWorkerReply = "HTTP/1.1 503 No worker is attached to the sandbox\r\nConnection: close\r\n\r\n"

// A proxy passes jobs' connections to the broker, unless they are for the sandbox itself. It allows and denies nothing.
type proxy struct {
	options  *Options
	broker   broker
	hostname string
	// room has a token for each connection that is being served.
	room chan struct{}
}

func newProxy(options *Options, b broker) *proxy {
	hostname, _ := os.Hostname()
	return &proxy{options: options, broker: b, hostname: strings.ToLower(hostname), room: make(chan struct{}, maxProxied)}
}

func (p *proxy) serveAll(listener net.Listener) {
	Accept(listener, func(conn net.Conn) {
		p.room <- struct{}{}
		go func() {
			defer func() { <-p.room }()
			defer conn.Close()
			p.serveRequest(conn)
		}()
	})
}

func (p *proxy) serveRequest(conn net.Conn) {
	in := bufio.NewReader(conn)
	method, target := peekRequest(in)
	if method != http.MethodConnect && strings.HasPrefix(strings.ToLower(target), "http://") {
		p.servePlain(conn, in)
		return
	}
	if method == http.MethodConnect {
		if inside, _ := p.dialInside(target); inside != nil {
			defer inside.Close()
			if _, err := http.ReadRequest(in); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n") // a failure shows in the splice
				splice(end{conn, in}, end{inside, inside})
			}
			return
		}
	}
	out, err := p.broker.open()
	if err != nil {
		_, _ = io.WriteString(conn, noWorkerReply)
		return
	}
	out.carry(end{conn, in}, out.in)
}

// peekRequest returns the first two words of a connection, or as much of them as fits in the buffer.
// It does not wait for what cannot be a request, which the broker refuses.
func peekRequest(in *bufio.Reader) (method, target string) {
	for {
		_, err := in.Peek(in.Buffered() + 1)
		start, _ := in.Peek(in.Buffered())
		line, _, whole := strings.Cut(string(start), "\n")
		method, rest, _ := strings.Cut(line, " ")
		target, _, ended := strings.Cut(rest, " ")
		if err != nil || whole || ended || strings.ContainsFunc(method, func(r rune) bool { return r < '-' || r > 'z' }) {
			return method, target
		}
	}
}

func (p *proxy) servePlain(conn net.Conn, in io.Reader) {
	request, err := readPlainRequest(in)
	if err != nil {
		refuse(conn, fmt.Appendf(nil, "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\nThe sandbox's proxy refuses this: %v.\n", err))
		return
	}
	inside, own := p.dialInside(request.target())
	if inside != nil {
		defer inside.Close()
		sent := request.forOrigin()
		defer sent.Close()
		splice(end{conn, sent}, end{inside, lastReply(bufio.NewReader(inside))})
		return
	}
	if own && !mayBeWorkers(request.URL.Hostname()) {
		reset(conn)
		return
	}
	if !own && p.options.writableRoot() && isFromApt(request.Request) && !p.takesPlainHTTP(request.target()) {
		redirectToHTTPS(request, conn)
		return
	}
	tunnel, refusal := p.broker.connect(request.target())
	switch {
	case tunnel != nil:
		sent := request.forOrigin()
		defer sent.Close()
		tunnel.carry(end{conn, sent}, lastReply(tunnel.in))
	case own: // a script that waits for its own server must not take the broker's answer for that server's
		reset(conn)
	default:
		refuse(conn, refusal)
	}
}

func (p *proxy) takesPlainHTTP(target string) bool {
	allowed, _ := p.broker.ask(stream.Lookup{Tunnel: target})
	return allowed
}

// dialInside connects to the sandbox's own server at "host:port", if there is one. own says that the host is the sandbox.
func (p *proxy) dialInside(target string) (conn net.Conn, own bool) {
	host, port, err := net.SplitHostPort(target)
	if err != nil {
		return nil, false
	}
	addresses := p.ownAddresses(host)
	return dialFirst(addresses, port), addresses != nil
}

// mayBeWorkers reports whether a host of the sandbox's own can also mean the worker's loopback, which a profile can allow.
func mayBeWorkers(host string) bool {
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

// refuse sends a reply, and reads on for a moment, since closing on an unread body would reset the connection before the client has it.
func refuse(conn net.Conn, reply []byte) {
	_, _ = conn.Write(reply)
	closeWrite(conn)
	_ = conn.SetReadDeadline(time.Now().Add(halfOpenTimeout))
	_, _ = io.Copy(io.Discard, conn)
}
