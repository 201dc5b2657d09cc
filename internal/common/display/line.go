package display

import (
	"bufio"
	"bytes"
	"errors"
)

// ReadLine returns the next line without its "\n" or "\r\n". It reads a line that is over the limit to its end, but
// returns only limit+1 bytes of it. Like bufio.Reader.ReadBytes, it returns a last line that has no ending with io.EOF.
func ReadLine(r *bufio.Reader, limit int) ([]byte, error) {
	const room = len("x\r\n") // for one byte too many, and the ending
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		line = append(line, part[:min(len(part), limit+room-len(line))]...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
			return line[:min(len(line), limit+1)], err
		}
	}
}
