package standin

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func newResolver() *Resolver {
	return &Resolver{Table: new(Table), Hostname: "sandbox", Allows: func(name string) (bool, error) {
		if name == "away.test" {
			return false, errors.New("no worker")
		}
		return strings.HasSuffix(name, "allowed.test"), nil
	}}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func query(t testing.TB, name string, kind uint16) []byte {
	packed, err := new(dns.Msg).SetQuestion(name, kind).SetEdns0(4096, true).Pack()
	check(t, err)
	return packed
}

func TestAnswer(t *testing.T) {
	t.Parallel()
	r := newResolver()
	for _, c := range []struct {
		name    string
		kind    uint16
		rcode   int
		address string
	}{
		{"allowed.test.", dns.TypeA, dns.RcodeSuccess, "127.64.0.2"},
		{"ALLOWED.Test.", dns.TypeA, dns.RcodeSuccess, "127.64.0.2"},
		{"also.allowed.test.", dns.TypeA, dns.RcodeSuccess, "127.64.0.3"},
		{"allowed.test.", dns.TypeAAAA, dns.RcodeSuccess, ""},
		{"away.test.", dns.TypeTXT, dns.RcodeSuccess, ""},
		{"other.test.", dns.TypeA, dns.RcodeNameError, ""},
		{"away.test.", dns.TypeA, dns.RcodeServerFailure, ""},
		{"localhost.", dns.TypeA, dns.RcodeSuccess, "127.0.0.1"},
		{"sandbox.", dns.TypeA, dns.RcodeSuccess, "127.0.0.1"},
	} {
		var reply dns.Msg
		check(t, reply.Unpack(r.Answer(query(t, c.name, c.kind))))
		address := ""
		for _, record := range reply.Answer {
			address += record.(*dns.A).A.String()
		}
		if reply.Rcode != c.rcode || address != c.address || reply.Question[0].Name != c.name {
			t.Errorf("%s, type %d: got %v, want code %d and address %q", c.name, c.kind, &reply, c.rcode, c.address)
		}
	}
}

func serveUDP(t *testing.T, r *Resolver) string {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go r.ServeUDP(conn)
	return conn.LocalAddr().String()
}

func TestResolver_ServesGosOwnOverUDPAndTCP(t *testing.T) {
	t.Parallel()
	r := newResolver()
	udp := serveUDP(t, r)
	for network, dial := range map[string]func() (net.Conn, error){
		"udp": func() (net.Conn, error) { return net.Dial("udp", udp) },
		"tcp": func() (net.Conn, error) {
			client, server := net.Pipe()
			go r.ServeTCP(server)
			return client, nil
		},
	} {
		client := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return dial() }}
		got, err := client.LookupNetIP(t.Context(), "ip", "allowed.test.")
		if err != nil || len(got) != 1 || got[0].Unmap() != netip.MustParseAddr("127.64.0.2") {
			t.Errorf("over %s, got %v, %v", network, got, err)
		}
		_, err = client.LookupNetIP(t.Context(), "ip", "other.test.")
		if e, ok := errors.AsType[*net.DNSError](err); !ok || !e.IsNotFound {
			t.Errorf("over %s, another name gave %v", network, err)
		}
	}
}

func TestResolver_FailsAQueryAtOnceWhileTooManyWait(t *testing.T) {
	t.Parallel()
	waiting := make(chan struct{})
	conn, err := dns.Dial("udp", serveUDP(t, &Resolver{Allows: func(string) (bool, error) {
		waiting <- struct{}{}
		<-t.Context().Done()
		return false, nil
	}}))
	check(t, err)
	defer func() { _ = conn.Close() }()
	for i := range maxPending + 1 {
		_, err := conn.Write(query(t, "slow.test.", dns.TypeA))
		check(t, err)
		if i < maxPending {
			<-waiting
		}
	}
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	if reply, err := conn.ReadMsg(); err != nil || reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("got %v, %v, want a server failure", reply, err)
	}
}

func FuzzAnswer(f *testing.F) {
	longest := strings.Repeat(strings.Repeat("x", 59)+".", 4) + "allowed.test."
	for _, name := range []string{"allowed.test.", `a\032b\.allowed.test.`, ".", longest} {
		f.Add(query(f, name, dns.TypeA))
	}
	f.Add([]byte("\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\xc0\x0c\x00\x01\x00\x01")) // a name that points at itself
	r := newResolver()
	f.Fuzz(func(t *testing.T, message []byte) {
		packed := r.Answer(message)
		if packed == nil {
			return
		}
		var reply dns.Msg
		if err := reply.Unpack(packed); err != nil || len(packed) > dns.MinMsgSize || string(packed[:2]) != string(message[:2]) {
			t.Fatalf("the reply is %q: %v", packed, err)
		}
		if r.Answer(packed) != nil {
			t.Fatal("it answers its own reply")
		}
	})
}
