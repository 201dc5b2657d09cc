package standin

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxQueryBytes is several times the longest query that a resolver sends.
	maxQueryBytes = 1232
	// maxPending is how many queries over UDP can wait for the broker. More fail at once.
	maxPending = 512
	// idleTimeout ends a TCP connection that brings no query.
	idleTimeout = 10 * time.Second
	// ttl is short, in seconds, so that a name in use stays in the Table.
	ttl = 5
)

// A Resolver answers DNS queries by itself: it passes none on.
type Resolver struct {
	Table *Table
	// Allows asks the broker about a name, which is in lower case and has no final dot.
	Allows func(name string) (bool, error)
	// Hostname is the sandbox's own.
	Hostname string
}

var errBusy = errors.New("too many queries are waiting")

// ServeUDP answers queries until conn is closed.
func (r *Resolver) ServeUDP(conn net.PacketConn) {
	pending := make(chan struct{}, maxPending)
	busy := &Resolver{Hostname: r.Hostname, Allows: func(string) (bool, error) { return false, errBusy }}
	for {
		query := make([]byte, maxQueryBytes)
		n, from, err := conn.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		answerWith := func(r *Resolver) {
			if reply := r.Answer(query[:n]); reply != nil {
				_, _ = conn.WriteTo(reply, from) // its sender asks again
			}
		}
		select {
		case pending <- struct{}{}:
			go func() {
				answerWith(r)
				<-pending
			}()
		default:
			answerWith(busy)
		}
	}
}

// ServeTCP answers the queries of one connection, until that ends, falls idle or brings anything else.
func (r *Resolver) ServeTCP(conn net.Conn) {
	for {
		_ = conn.SetReadDeadline(time.Now().Add(idleTimeout))
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQueryBytes {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		reply := r.Answer(query)
		if reply == nil {
			return
		}
		_ = conn.SetWriteDeadline(time.Now().Add(idleTimeout))
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// Answer returns the reply to a message, which always fits in 512 bytes, or nil if that is no query.
func (r *Resolver) Answer(message []byte) []byte {
	const headerBytes = 12
	var query, reply dns.Msg
	malformed := query.Unpack(message) != nil
	if len(message) < headerBytes || query.Response {
		return nil
	}
	reply.SetReply(&query)
	reply.Authoritative, reply.RecursionAvailable, reply.Compress = true, true, true
	switch {
	case malformed || len(query.Question) != 1:
		reply.Rcode, reply.Question = dns.RcodeFormatError, nil
	case query.Opcode != dns.OpcodeQuery:
		reply.Rcode = dns.RcodeNotImplemented
	case query.Question[0].Qtype == dns.TypeA && query.Question[0].Qclass == dns.ClassINET:
		reply.Answer, reply.Rcode = r.lookUp(query.Question[0].Name)
	default:
		// No name has other records. The broker is not asked, or each client that
		// tries SRV or TXT first would cause a denial of a name that nobody wants.
	}
	packed, _ := reply.Pack() // nil if the question cannot be written back
	return packed
}

func (r *Resolver) lookUp(asked string) (answer []dns.RR, rcode int) {
	name := strings.ToLower(strings.TrimSuffix(asked, "."))
	address := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if name != "localhost" && name != r.Hostname {
		allowed, err := r.Allows(name)
		if err != nil {
			return nil, dns.RcodeServerFailure
		}
		if !allowed {
			return nil, dns.RcodeNameError
		}
		address = r.Table.Address(name)
	}
	header := dns.RR_Header{Name: asked, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
	return []dns.RR{&dns.A{Hdr: header, A: address.AsSlice()}}, dns.RcodeSuccess
}
