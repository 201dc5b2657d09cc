package server

import (
	"cmp"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A source is one stream of a job, as far as it had come when it was opened.
type source struct {
	size int64
	// next fills p with the first kept bytes at or after an offset.
	next func(p []byte, offset int64) (n int, at int64)
}

// source prefers a job that is held, since a log of its name may be an earlier job's.
func (s *Server) source(program *stream.Program, i int) (source, error) {
	if target := s.named(program.Order.Target); target != nil {
		return target.output.source(i), nil
	}
	logs, name := s.logFolder(program), program.Order.Target
	size, err := logs.loggedSize(name, i)
	if err != nil {
		return source{}, wire.Errorf(wire.CodeNotFound, "the sandbox has no log of the job")
	}
	return source{size, func(p []byte, offset int64) (int, int64) { return logs.read(name, i, size, p, offset) }}, nil
}

// repeatOutput makes another job's output so far that of j.
func (s *Server) repeatOutput(j *job, program *stream.Program) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	from := cmp.Or(program.Order.From, &wire.Offsets{})
	for i, offset := range [...]int64{from.Stdout, from.Stderr} {
		src, err := s.source(program, i)
		if err != nil {
			return err
		}
		for offset < src.size && !closed(j.cancelled) {
			n, at := src.next(buf[:], offset)
			if n = int(min(int64(n), src.size-at)); n <= 0 {
				break
			}
			j.output.write(i, buf[:n], at-offset)
			offset = at + int64(n)
		}
	}
	return nil
}
