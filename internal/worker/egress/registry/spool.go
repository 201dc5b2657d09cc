package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// spoolBufferBytes is the most of a document that a spool keeps in memory.
const spoolBufferBytes = 512 << 10

var errSpool = errors.New("the worker could not store the registry's answer")

// A spool holds a document: in memory while it is small, and else in a file that has no name.
// It is written, flushed, read and closed, in that order. After an error every write fails.
type spool struct {
	dir    string
	buffer []byte
	file   *os.File
	size   int64
	err    error
}

func (s *spool) Write(p []byte) (int, error) {
	if len(s.buffer)+len(p) > spoolBufferBytes {
		s.spill(s.buffer)
		s.spill(p)
		s.buffer = s.buffer[:0]
	} else {
		s.buffer = append(s.buffer, p...)
	}
	s.size += int64(len(p))
	return len(p), s.err
}

func (s *spool) spill(p []byte) {
	if s.err != nil {
		return
	}
	var err error
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, "index-"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	if err == nil {
		_, err = s.file.Write(p)
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err // the sandbox hears of it, and need not know the path
	}
	if err != nil {
		s.err = fmt.Errorf("%w: %w", errSpool, err)
	}
}

// flush ends the writing, and returns its first error.
func (s *spool) flush() error {
	if s.file != nil {
		s.spill(s.buffer)
		s.buffer = nil
	}
	return s.err
}

func (s *spool) reader() *io.SectionReader {
	if s.file != nil {
		return io.NewSectionReader(s.file, 0, s.size)
	}
	return io.NewSectionReader(bytes.NewReader(s.buffer), 0, s.size)
}

// close may be called during a read, which then fails.
func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
