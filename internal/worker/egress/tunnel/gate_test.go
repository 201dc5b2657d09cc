package tunnel

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// A script is a connection that reads fixed bytes, and keeps what is written to it.
type script struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)      { return s.in.Read(p) }
func (s *script) Write(p []byte) (int, error)     { return s.out.Write(p) }
func (s *script) SetReadDeadline(time.Time) error { return nil }

// hello returns the record with which crypto/tls opens. An address for a name sends none.
func hello(name string) []byte {
	s := &script{in: bytes.NewReader(nil)}
	_ = tls.Client(s, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake()
	return s.out.Bytes()[:recordHeaderBytes+number(s.out.Bytes()[3:5])]
}

func fragmented(record []byte, size int) (records []byte) {
	for part := range slices.Chunk(record[recordHeaderBytes:], size) {
		records = slices.Concat(records, record[:3], []byte{byte(len(part) >> 8), byte(len(part))}, part)
	}
	return records
}

// through returns what a gate lets pass.
func through(host address.Host, in io.Reader) ([]byte, error) {
	var out bytes.Buffer
	err := relay(&out, newGate(&script{in: in}, host, time.Second))
	return out.Bytes(), err
}

func TestGate_PassesAHelloOnlyWithTheRightName(t *testing.T) {
	t.Parallel()
	right, wrong, alert := hello("api.test"), hello("other.test"), []byte{21, 3, 3, 0, 2, 1, 0}
	for name, c := range map[string]struct {
		host string
		in   []byte
		want error
	}{
		"right":               {"api.test", slices.Concat(right, []byte("data")), nil},
		"in upper case":       {"api.test", hello("API.test"), nil},
		"fragmented":          {"api.test", fragmented(right, 1), nil},
		"retried":             {"api.test", slices.Concat(right, right), nil},
		"not TLS":             {"api.test:22", []byte("SSH-2.0-x\r\n"), nil},
		"no name for an IP":   {"11.0.0.1", hello("11.0.0.1"), nil},
		"a name for an IP":    {"11.0.0.1", wrong, ErrServerName},
		"no name":             {"api.test", hello("11.0.0.1"), ErrServerName},
		"wrong":               {"api.test", wrong, ErrServerName},
		"on another port":     {"api.test:8443", wrong, ErrServerName},
		"wrong, fragmented":   {"api.test", fragmented(wrong, 1), ErrServerName},
		"wrong when retried":  {"api.test", slices.Concat(right, wrong), ErrServerName},
		"wrong, after others": {"api.test", slices.Concat([]byte("text"), wrong), ErrServerName},
		"after an alert":      {"api.test", slices.Concat(alert, wrong), ErrHello},
		"cut short":           {"api.test", right[:len(right)-1], ErrHello},
		"three times":         {"api.test", slices.Concat(right, right, right), ErrHello},
		"too large":           {"api.test", fragmented(slices.Concat(right[:6], []byte{1, 0, 0}, make([]byte, 1<<16)), 1<<14), ErrHello},
	} {
		host, _ := address.Parse(c.host)
		got, err := through(host, bytes.NewReader(c.in))
		if !errors.Is(err, c.want) || bytes.Equal(got, c.in) != (c.want == nil) || bytes.Contains(got, []byte("other.test")) {
			t.Errorf("%s: passed %d of %d bytes, %v, want %v", name, len(got), len(c.in), err, c.want)
		}
		if _, err := through(host, iotest.OneByteReader(bytes.NewReader(c.in))); c.want != nil && err == nil {
			t.Errorf("%s: passed a byte at a time", name)
		}
	}
	if _, err := through(address.Host{Name: "api.test", Port: 443}, iotest.OneByteReader(bytes.NewReader(right))); err != nil {
		t.Errorf("the right hello, a byte at a time: %v", err)
	}
}

// FuzzReadHello holds the parser to the name that crypto/tls reads.
func FuzzReadHello(f *testing.F) {
	for _, seed := range [][]byte{hello("api.test"), hello("11.0.0.1"), fragmented(hello("api.test"), 3), {22, 3, 1, 0, 4, 1, 0, 0, 0}, {}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		if passed, _ := through(address.Host{Name: "api.test", Port: address.HTTPS}, bytes.NewReader(in)); !bytes.HasPrefix(in, passed) {
			t.Fatalf("the gate changed the bytes to %x", passed)
		}
		r := bytes.NewReader(in)
		records, name, err := readHello(r)
		if err != nil {
			return
		}
		if !bytes.Equal(records, in[:len(in)-r.Len()]) {
			t.Fatalf("records = %x, want just what was read", records)
		}
		_ = tls.Server(&script{in: bytes.NewReader(records)}, &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			if h.ServerName != name {
				t.Errorf("name = %q, and crypto/tls reads %q", name, h.ServerName)
			}
			return nil, io.EOF
		}}).Handshake()
	})
}
