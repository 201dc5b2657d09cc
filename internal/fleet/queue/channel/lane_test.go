package channel

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"io"
	"maps"
	"testing"
)

// A script is a Transport that brings some frames, and loses all that is sent.
type script [][]byte

func (s *script) Receive(context.Context) (frame []byte, err error) {
	if len(*s) == 0 {
		return nil, io.EOF
	}
	frame, *s = (*s)[0], (*s)[1:]
	return frame, nil
}

func (*script) Send([]byte) error { return nil }
func (*script) Close()            {}

// A sparse holds bytes by their offsets.
type sparse map[int64]byte

func (s sparse) WriteAt(p []byte, offset int64) (int, error) {
	for i, b := range p {
		s[offset+int64(i)] = b
	}
	return len(p), nil
}

// FuzzFrames has a peer that holds the key send any frames, one to a line. The
// reader must get the input's bytes, at their offsets, up to its end.
func FuzzFrames(f *testing.F) {
	frame := func(kind byte, id Lane, offset uint64, data string) string {
		return string(binary.BigEndian.AppendUint64([]byte{kind, byte(id)}, offset)) + data + "\n"
	}
	f.Add([]byte(frame(frameData, Input, 0, "ab") + frame(frameWant, Stdout, 9, "") + frame(frameData, Input, 2, "c") + frame(frameEnd, Input, 3, "")))
	f.Add([]byte(frame(framePing, 7, 0, "") + frame(frameData, Input, 1<<62, "far") + frame(frameData, Stderr, 1<<63, "") + frame(frameClose, 0, 0, "")))
	block, _ := aes.NewCipher(make([]byte, 32))
	key, _ := cipher.NewGCM(block)
	f.Fuzz(func(t *testing.T, lines []byte) {
		var frames script
		plain := bytes.Split(lines, []byte("\n"))
		for i, p := range plain {
			frames = append(frames, key.Seal(nil, nonce(uint64(i)), p, nil))
		}
		l := &Link{transport: &frames, sealer: key}
		l.ctx, l.stop = context.WithCancelCause(t.Context())
		l.lanes[Input].receiving = true
		l.stop(l.listen(key))

		want, got, ended := sparse{}, sparse{}, false
		for _, p := range plain[:len(plain)-len(frames)] {
			if ended || len(p) < headerSize || p[0] != frameData && p[0] != frameEnd || Lane(p[1]) != Input {
				continue
			}
			if offset := binary.BigEndian.Uint64(p[2:]); offset <= 1<<62 {
				_, _ = want.WriteAt(p[headerSize:], int64(offset))
				ended = p[0] == frameEnd
			}
		}
		if err := l.Receive(Input, 0, got); (err == nil) != ended || !maps.Equal(got, want) {
			t.Errorf("received %v, %v; want %v, and its end: %v", got, err, want, ended)
		}
		if ln := l.lanes[Input]; len(ln.inbox) == 0 && ln.queued != 0 {
			t.Errorf("an empty inbox counts as %d bytes", ln.queued)
		}
	})
}
