package registry

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

var (
	errNotObject     = unusable("it is not a JSON object of the protocol's form")
	errValueTooLarge = unusable("one of its values is larger than %d bytes", maxValueBytes)
)

// A span is a part of a document. An index keeps those in place of the text, which may be too large to hold.
type span struct{ offset, size int64 }

// eachLine calls visit with each line that is not blank, less the space round it. line is valid only during the call.
func eachLine(r io.Reader, visit func(line []byte, at span)) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxValueBytes)
	var start, next int64
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, line, err := bufio.ScanLines(data, atEOF)
		start, next = next, next+int64(advance)
		return advance, line, err
	})
	for count := 1; lines.Scan(); count++ {
		if count > maxEntries {
			return errTooManyEntries
		}
		rest := bytes.TrimLeft(lines.Bytes(), "\ufeff \t")
		if line := bytes.TrimSpace(rest); len(line) > 0 {
			visit(line, span{start + int64(len(lines.Bytes())-len(rest)), int64(len(rest))})
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errValueTooLarge
	}
	return lines.Err()
}

// A scanner reads a JSON document one value at a time, and holds only that one.
type scanner struct {
	decoder *json.Decoder
	input   *io.LimitedReader
	current json.RawMessage
}

// scanObject calls visit for each member of the object that r holds. visit must read the member's value.
func scanObject(r io.Reader, visit func(s *scanner, key string) error) error {
	input := &io.LimitedReader{R: r}
	s := &scanner{decoder: json.NewDecoder(input), input: input}
	if err := s.members(func(key string) error { return visit(s, key) }); err != nil {
		return err
	}
	if _, err := s.token(); !errors.Is(err, io.EOF) {
		return errNotObject
	}
	return nil
}

// members reads an object.
func (s *scanner) members(visit func(key string) error) error {
	return s.container('{', func() error {
		token, err := s.token()
		key, ok := token.(string)
		if err != nil || !ok {
			return s.malformed()
		}
		return visit(key)
	})
}

// container reads an object or an array, and calls next for each entry. It takes null for an empty one.
func (s *scanner) container(opener json.Delim, next func() error) error {
	switch token, err := s.token(); {
	case err == nil && token == nil:
		return nil
	case token != opener:
		return s.malformed()
	}
	for count := 1; s.decoder.More(); count++ {
		if count > maxEntries {
			return errTooManyEntries
		}
		if err := next(); err != nil {
			return err
		}
	}
	if _, err := s.token(); err != nil {
		return s.malformed()
	}
	return nil
}

// value reads one of any kind. Its text is valid until the next call.
func (s *scanner) value() ([]byte, span, error) {
	s.input.N = maxValueBytes
	if s.decoder.Decode(&s.current) != nil {
		return nil, span{}, s.malformed()
	}
	size := int64(len(s.current))
	return s.current, span{s.decoder.InputOffset() - size, size}, nil
}

func (s *scanner) skip() error {
	_, _, err := s.value()
	return err
}

func (s *scanner) token() (json.Token, error) {
	s.input.N = maxValueBytes
	return s.decoder.Token()
}

func (s *scanner) malformed() error {
	if s.input.N == 0 {
		return errValueTooLarge
	}
	return errNotObject
}

// A splicer writes spans of a document, and text between them. It stops at its first error.
type splicer struct {
	w        io.Writer
	document io.ReaderAt
	buffer   []byte
	err      error
}

func newSplicer(w io.Writer, document io.ReaderAt) *splicer {
	return &splicer{w: w, document: document, buffer: make([]byte, 32<<10)}
}

func (s *splicer) copy(at span) {
	if s.err == nil {
		_, s.err = io.CopyBuffer(s.w, io.NewSectionReader(s.document, at.offset, at.size), s.buffer)
	}
}

func (s *splicer) text(text string) {
	if s.err == nil {
		_, s.err = io.WriteString(s.w, text)
	}
}

// object writes a JSON object, and calls value to write that of each key.
func (s *splicer) object(keys []string, value func(key string)) {
	s.text("{")
	for i, key := range keys {
		if i > 0 {
			s.text(",")
		}
		s.text(string(encodeString(key)) + ":")
		value(key)
	}
	s.text("}")
}
