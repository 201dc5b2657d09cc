package docker

import (
	"encoding/binary"
	"io"
	"strings"
	"sync"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/pkg/stdcopy"
)

// pipes are pid 1's stdin and stdout. The start of its stderr is kept, to explain a failure.
type pipes struct {
	hijacked types.HijackedResponse
	left     int64 // of the engine's current frame of stdout

	mu     sync.Mutex
	stderr []byte
}

func (p *pipes) Write(b []byte) (int, error) { return p.hijacked.Conn.Write(b) }
func (p *pipes) Close() error                { return p.hijacked.Conn.Close() }

// Read takes the engine's frames apart itself: stdcopy would need a goroutine and a copy for each.
func (p *pipes) Read(b []byte) (int, error) {
	in := p.hijacked.Reader
	for p.left == 0 {
		var header [8]byte
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return 0, err
		}
		size := int64(binary.BigEndian.Uint32(header[4:]))
		if stdcopy.StdType(header[0]) == stdcopy.Stdout {
			p.left = size
		} else if _, err := io.CopyN(complaints{p}, in, size); err != nil {
			return 0, err
		}
	}
	n, err := in.Read(b[:min(int64(len(b)), p.left)])
	p.left -= int64(n)
	return n, err
}

type complaints struct{ *pipes }

func (c complaints) Write(b []byte) (int, error) {
	const maxBytes = 512
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stderr = append(c.stderr, b[:min(len(b), maxBytes-len(c.stderr))]...)
	return len(b), nil
}

func (p *pipes) complaint() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.TrimSpace(string(p.stderr))
}
