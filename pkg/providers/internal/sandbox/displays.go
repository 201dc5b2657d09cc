package sandbox

import "github.com/sandyard-project/sandyard/internal/guest/stream"

// smallDisplayBytes of a cell's displays need no leave from the worker.
const smallDisplayBytes = 128 << 10

// A displayBuffer collects a cell's displays as they travel, up to their limit.
type displayBuffer struct {
	// awaitRoom, if set, is called before it grows large.
	awaitRoom func()
	data      []byte
}

// WriteAt ignores all that follows a gap.
func (b *displayBuffer) WriteAt(p []byte, offset int64) (int, error) {
	if offset != int64(len(b.data)) {
		return len(p), nil
	}
	part := p[:min(len(p), stream.MaxDisplayBytes-len(b.data))]
	if len(b.data) <= smallDisplayBytes && len(b.data)+len(part) > smallDisplayBytes {
		if b.awaitRoom != nil {
			b.awaitRoom()
		}
		b.data = append(make([]byte, 0, stream.MaxDisplayBytes), b.data...)
	}
	b.data = append(b.data, part...)
	return len(p), nil
}
