package archive

import (
	"bytes"
	"os"
)

// blockBytes is the size of a hole, on the usual file systems.
const blockBytes = 4 << 10

var zeros [blockBytes]byte

// A SparseWriter fills an empty file, and leaves a hole in place of each block of zeros.
type SparseWriter struct {
	File *os.File
	size int64
}

// Write leaves the file with its full size.
func (s *SparseWriter) Write(p []byte) (int, error) {
	start := 0 // of the data that has yet to be written
	for at := 0; at < len(p); {
		end := min(len(p), at+blockBytes-int((s.size+int64(at))%blockBytes))
		if bytes.Equal(p[at:end], zeros[:end-at]) {
			if _, err := s.File.WriteAt(p[start:at], s.size+int64(start)); err != nil {
				return start, err
			}
			start = end
		}
		at = end
	}
	_, err := s.File.WriteAt(p[start:], s.size+int64(start))
	if len(p) > 0 && start == len(p) {
		err = s.File.Truncate(s.size + int64(len(p)))
	}
	if err != nil {
		return start, err
	}
	s.size += int64(len(p))
	return len(p), nil
}
