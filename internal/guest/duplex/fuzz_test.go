package duplex

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"
)

// FuzzReader requires that every packet found was there whole, and that no debris hides a new connection's packet.
func FuzzReader(f *testing.F) {
	encode := func(p packet) []byte {
		var b bytes.Buffer
		_ = (&writer{w: &b}).send(p)
		return b.Bytes()
	}
	old := encode(packet{id{1}, kindData, []byte("payload")})
	for _, seed := range [][]byte{old, old[:headerBytes+2], bytes.Repeat(old, 2)[3:], encode(packet{id{1}, kindData, old})} {
		f.Add(seed)
	}
	fresh := id([]byte("twelve bytes"))
	prefix := append([]byte(magic), fresh[:]...)
	f.Fuzz(func(t *testing.T, debris []byte) {
		for r, rest := newReader(iotest.HalfReader(bytes.NewReader(debris)), []byte(magic)), debris; ; {
			p, err := r.next()
			if err != nil {
				break
			}
			var found bool
			if _, rest, found = bytes.Cut(rest, encode(p)); !found {
				t.Fatalf("found %+v, which was not sent, or not in that order", p)
			}
		}
		if bytes.Contains(debris, prefix) {
			return // the id of a real connection is random
		}
		p, err := newReader(io.MultiReader(bytes.NewReader(debris), bytes.NewReader(encode(packet{fresh, kindData, []byte("hello")}))), prefix).next()
		if err != nil || string(p.payload) != "hello" {
			t.Fatalf("after the debris, next = %+v, %v", p, err)
		}
	})
}
