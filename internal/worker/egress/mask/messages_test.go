package mask_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
)

const expansionLimit = 1 << 20

var stars = strings.Repeat("*", len(secret))

// wsFrame takes a payload of at most 125 bytes.
func wsFrame(first byte, payload string) string {
	return string([]byte{first, byte(len(payload))}) + payload
}

func grpcMessage(flags byte, payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload)))) + payload
}

func gzipped(text string) string {
	var b bytes.Buffer
	z, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = io.WriteString(z, text)
	_ = z.Close()
	return b.String()
}

type copier func(dst io.Writer, src io.Reader, limit int64) error

func (c copier) of(text string) (string, error) {
	var out strings.Builder
	err := c(&out, strings.NewReader(text), expansionLimit)
	return out.String(), err
}

func TestWebSocket_KeepsFramesAndMasksAcrossThem(t *testing.T) {
	t.Parallel()
	medium, long := "\x82\x7e\x00\x7e"+strings.Repeat("x", 126), "\x82\x7f\x00\x00\x00\x00\x00\x01\x00\x00"+strings.Repeat("x", 1<<16)
	for in, want := range map[string]string{
		wsFrame(0x81, "") + medium + long:             wsFrame(0x81, "") + medium + long,
		wsFrame(0x82, gzipped("clean")):               wsFrame(0x82, gzipped("clean")),
		wsFrame(0x81, secret) + wsFrame(0x89, secret): wsFrame(0x81, stars) + wsFrame(0x89, stars),
		// The ping overtakes the bytes that are held back.
		wsFrame(0x01, secret[:9]) + wsFrame(0x89, "ping") + wsFrame(0x00, "") + wsFrame(0x80, secret[9:]+"."): wsFrame(0x89, "ping") + wsFrame(0x01, stars+".") + wsFrame(0x80, ""),
	} {
		if got, err := copier(newMask(secret).WebSocket).of(in); got != want || err != nil {
			t.Errorf("%.80q became %.80q, %v, want %.80q", in, got, err, want)
		}
	}
}

func TestWebSocket_FailsAtWhatItCannotSearch(t *testing.T) {
	t.Parallel()
	for in, want := range map[string]error{
		wsFrame(0xc1, "compressed"):                  mask.ErrFraming,
		wsFrame(0x83, "reserved"):                    mask.ErrFraming,
		wsFrame(0x80, "continues nothing"):           mask.ErrFraming,
		wsFrame(0x09, "half a ping"):                 mask.ErrFraming,
		wsFrame(0x01, "") + wsFrame(0x81, "another"): mask.ErrFraming,
		"\x81\x81key!x":                              mask.ErrFraming,
		"\x89\x7e\x00\x7e":                           mask.ErrFraming,
		"\x82\x7f\x80\x00\x00\x00\x00\x00\x00\x00":   mask.ErrFraming,
		wsFrame(0x01, secret[:9]):                    io.ErrUnexpectedEOF,
		wsFrame(0x81, secret)[:12]:                   io.ErrUnexpectedEOF,
		wsFrame(0x82, gzipped(secret)):               mask.ErrCompressed,
	} {
		if got, err := copier(newMask(secret).WebSocket).of(in); got != "" || !errors.Is(err, want) {
			t.Errorf("%q became %q, %v, want nothing and %v", in, got, err, want)
		}
	}
}

func TestGRPC_KeepsLengthsAndExpandsGzip(t *testing.T) {
	t.Parallel()
	in := grpcMessage(0, "") + grpcMessage(0, secret) + grpcMessage(1, gzipped("<"+secret)) + grpcMessage(0x81, gzipped("")) + grpcMessage(2, secret)
	want := grpcMessage(0, "") + grpcMessage(0, stars) + grpcMessage(0, "<"+stars) + grpcMessage(0x80, "") + grpcMessage(2, stars)
	var got strings.Builder
	if err := newMask(secret).GRPC(&got, iotest.OneByteReader(strings.NewReader(in)), expansionLimit); got.String() != want || err != nil {
		t.Errorf("got %q, %v, want %q", got.String(), err, want)
	}
}

func TestGRPC_FailsAtWhatItCannotSearch(t *testing.T) {
	t.Parallel()
	for in, want := range map[string]error{
		secret:                      mask.ErrFraming,
		grpcMessage(1, "snappy"):    mask.ErrFraming,
		grpcMessage(0, secret)[:14]: io.ErrUnexpectedEOF,
		"\x01\x00\x40\x00\x00":      io.ErrUnexpectedEOF, // at the limit
		"\x01\x00\x40\x00\x01":      mask.ErrMessageSize,
		grpcMessage(1, strings.Repeat(gzipped(strings.Repeat("x", 1<<20)), mask.MaxExpandedBytes>>20)+gzipped("x")): mask.ErrMessageSize,
	} {
		if got, err := copier(newMask(secret).GRPC).of(in); got != "" || !errors.Is(err, want) {
			t.Errorf("%.40q became %.40q, %v, want nothing and %v", in, got, err, want)
		}
	}
}

// fuzzCopier holds that whatever is passed on is well formed and has no secret left, so a second pass finds none.
func fuzzCopier(f *testing.F, of func(*mask.Mask) copier) {
	f.Fuzz(func(t *testing.T, in string) {
		out, err := of(newMask(secret)).of(in)
		again := mask.New(func() { t.Errorf("%q still holds the secret", out) }, mask.Secret{Header: secret})
		if _, errAgain := of(again).of(out); errAgain != nil && (err == nil || !errors.Is(errAgain, io.ErrUnexpectedEOF)) {
			t.Errorf("%q became %q, %v, which fails with %v", in, out, err, errAgain)
		}
	})
}

func FuzzWebSocket(f *testing.F) {
	f.Add(wsFrame(0x01, secret[:9]) + wsFrame(0x89, secret) + wsFrame(0x80, secret[9:]) + "\x82\x7e\x00\x01x" + wsFrame(0x82, gzipped("a")))
	fuzzCopier(f, func(m *mask.Mask) copier { return m.WebSocket })
}

func FuzzGRPC(f *testing.F) {
	f.Add(grpcMessage(0, secret) + grpcMessage(1, gzipped(secret)) + grpcMessage(0x80, "grpc-status: 0"))
	fuzzCopier(f, func(m *mask.Mask) copier { return m.GRPC })
}
