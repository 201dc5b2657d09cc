package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Bounds on the shape of any message.
const (
	maxDepth    = 16
	maxElements = 1 << 16
)

// scan checks that data is exactly one well-formed value, of bounded depth and size, whose
// maps have distinct string keys, and which fits the Go type that it will be decoded into.
//
// It must come before any decoding. The msgpack library allocates whatever a length claims and recurses without limit,
// and neither crash can be recovered from. It would also wrap integers, take nil for anything and fill a struct from an array.
func scan(data []byte, t reflect.Type, strict bool) error {
	s := scanner{data: data, rest: bytes.NewReader(data), decoder: msgpack.GetDecoder(), strict: strict}
	defer msgpack.PutDecoder(s.decoder)
	s.decoder.Reset(s.rest)
	if _, err := s.value(t, 0); err != nil {
		return err
	}
	if s.rest.Len() > 0 {
		return errors.New("bytes follow the end of the message")
	}
	return nil
}

type scanner struct {
	data []byte
	// decoder reads only scalars and lengths from rest, and buffers nothing.
	rest    *bytes.Reader
	decoder *msgpack.Decoder
	// strict also refuses unknown fields, nil and broken UTF-8.
	strict   bool
	elements int
}

// value checks the next value, which lies in so many arrays and maps, against t. A nil t
// takes any kind. It returns the content of a string or of binary.
func (s *scanner) value(t reflect.Type, depth int) ([]byte, error) {
	s.elements++
	code, err := s.decoder.PeekCode()
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch found := kindOfCode(code); {
	case err != nil:
		return nil, io.ErrUnexpectedEOF
	case s.elements > maxElements:
		return nil, fmt.Errorf("has more than %d values", maxElements)
	case found == "":
		return nil, fmt.Errorf("has the format byte 0x%02x, which is not used", code)
	case t != nil && found != kindOfType(t) && (found != kindNil || s.strict):
		return nil, fmt.Errorf("is %s, not %s", found, kindOfType(t))
	case found == kindInt && t != nil:
		return nil, s.integer(t, code)
	case found == kindString, found == kindBinary:
		return s.content(t)
	case found != kindArray && found != kindMap:
		return nil, s.decoder.Skip()
	case depth == maxDepth:
		return nil, fmt.Errorf("is nested deeper than %d", maxDepth)
	case found == kindArray:
		return nil, s.array(t, depth+1)
	}
	return nil, s.pairs(t, depth+1)
}

func (s *scanner) integer(t reflect.Type, code byte) error {
	n, err := s.decoder.DecodeInt64()
	wrapped := n < 0 && code == msgpcode.Uint64
	switch unsigned := reflect.Zero(t).CanUint(); {
	case err != nil:
		return err
	case unsigned && (n < 0 && !wrapped || t.OverflowUint(uint64(n))), !unsigned && (wrapped || t.OverflowInt(n)):
		return errors.New("is out of range")
	}
	return nil
}

func (s *scanner) content(t reflect.Type) ([]byte, error) {
	size, err := s.decoder.DecodeBytesLen()
	if err != nil || size < 0 || size > s.rest.Len() {
		return nil, io.ErrUnexpectedEOF
	}
	content := s.data[len(s.data)-s.rest.Len():][:size]
	switch {
	case t == nil:
	case t.Kind() == reflect.Array && size != t.Len():
		return nil, fmt.Errorf("has %d bytes, not %d", size, t.Len())
	case t.Kind() == reflect.String && s.strict && !utf8.Valid(content):
		return nil, errors.New("is not UTF-8")
	}
	_, err = s.rest.Seek(int64(size), io.SeekCurrent)
	return content, err
}

func (s *scanner) array(t reflect.Type, depth int) error {
	if t != nil {
		t = t.Elem()
	}
	count, err := s.decoder.DecodeArrayLen()
	for left := uint(count); left > 0 && err == nil; left-- {
		_, err = s.value(t, depth)
	}
	return err
}

func (s *scanner) pairs(t reflect.Type, depth int) error {
	count, err := s.decoder.DecodeMapLen()
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for range uint(count) {
		key, err := s.value(reflect.TypeFor[string](), depth)
		switch {
		case err != nil:
			return fmt.Errorf("has a key that %w", err)
		case key == nil:
			return errors.New("has a key that is nil")
		case seen[string(key)]:
			return fmt.Errorf("has the key %.40q twice", key)
		}
		seen[string(key)] = true
		member := memberType(t, key)
		if member == nil && s.strict {
			return fmt.Errorf("field %.40q is unknown", key)
		}
		if _, err := s.value(member, depth); err != nil {
			return fmt.Errorf("field %.40q %w", key, err)
		}
	}
	return nil
}

// A kind is a family of msgpack formats.
type kind string

const (
	kindNil    kind = "nil"
	kindBool   kind = "a boolean"
	kindInt    kind = "an integer"
	kindFloat  kind = "a float"
	kindString kind = "a string"
	kindBinary kind = "binary"
	kindArray  kind = "an array"
	kindMap    kind = "a map"
)

// kindOfCode is empty for an extension type, and for the one byte that has no meaning.
func kindOfCode(code byte) kind {
	switch {
	case code == msgpcode.Nil:
		return kindNil
	case code == msgpcode.False, code == msgpcode.True:
		return kindBool
	case msgpcode.IsFixedNum(code), code >= msgpcode.Uint8 && code <= msgpcode.Int64:
		return kindInt
	case code == msgpcode.Float, code == msgpcode.Double:
		return kindFloat
	case msgpcode.IsString(code):
		return kindString
	case msgpcode.IsBin(code):
		return kindBinary
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		return kindArray
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		return kindMap
	}
	return ""
}

func kindOfType(t reflect.Type) kind {
	switch k, zero := t.Kind(), reflect.Zero(t); {
	case k == reflect.Bool:
		return kindBool
	case zero.CanInt(), zero.CanUint():
		return kindInt
	case zero.CanFloat():
		return kindFloat
	case k == reflect.String:
		return kindString
	case (k == reflect.Slice || k == reflect.Array) && t.Elem().Kind() == reflect.Uint8:
		return kindBinary
	case k == reflect.Slice:
		return kindArray
	case k == reflect.Map, k == reflect.Struct:
		return kindMap
	}
	panic("wire: a message cannot hold a " + t.String())
}
