package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Bounds on the shape of any message.
const (
	maxDepth    = 16
	maxElements = 1 << 16
)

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

// A token is one msgpack value, less the children of an array or a map.
type token struct {
	kind     kind
	count    int    // an array's elements or a map's pairs
	bytes    []byte // of a string or binary
	bits     uint64 // of an integer, in two's complement
	negative bool
}

var errTruncated = errors.New("a length runs past the end of the message")

// nextToken reads one token, whose length is known to fit in data.
func nextToken(data []byte) (token, []byte, error) {
	if len(data) == 0 {
		return token{}, nil, errTruncated
	}
	b, data := data[0], data[1:]
	switch {
	case b <= 0x7f:
		return token{kind: kindInt, bits: uint64(b)}, data, nil
	case b >= 0xe0:
		return token{kind: kindInt, bits: uint64(int64(int8(b))), negative: true}, data, nil
	case b <= 0x8f:
		return sized(kindMap, uint64(b&0x0f), data)
	case b <= 0x9f:
		return sized(kindArray, uint64(b&0x0f), data)
	case b <= 0xbf:
		return sized(kindString, uint64(b&0x1f), data)
	case b == 0xc0:
		return token{kind: kindNil}, data, nil
	case b == 0xc2, b == 0xc3:
		return token{kind: kindBool}, data, nil
	}
	format, ok := wideFormats[b]
	if !ok {
		return token{}, nil, fmt.Errorf("format byte 0x%02x is not used", b)
	}
	if len(data) < format.width {
		return token{}, nil, errTruncated
	}
	var padded [8]byte
	copy(padded[8-format.width:], data[:format.width])
	n, data := binary.BigEndian.Uint64(padded[:]), data[format.width:]
	if format.signed {
		shift := 64 - 8*format.width
		v := int64(n<<shift) >> shift
		return token{kind: kindInt, bits: uint64(v), negative: v < 0}, data, nil
	}
	if format.kind == kindInt || format.kind == kindFloat {
		return token{kind: format.kind, bits: n}, data, nil
	}
	return sized(format.kind, n, data)
}

// wideFormats are followed by a big-endian value or length.
var wideFormats = map[byte]struct {
	kind   kind
	width  int
	signed bool
}{
	0xc4: {kindBinary, 1, false}, 0xc5: {kindBinary, 2, false}, 0xc6: {kindBinary, 4, false},
	0xca: {kindFloat, 4, false}, 0xcb: {kindFloat, 8, false},
	0xcc: {kindInt, 1, false}, 0xcd: {kindInt, 2, false}, 0xce: {kindInt, 4, false}, 0xcf: {kindInt, 8, false},
	0xd0: {kindInt, 1, true}, 0xd1: {kindInt, 2, true}, 0xd2: {kindInt, 4, true}, 0xd3: {kindInt, 8, true},
	0xd9: {kindString, 1, false}, 0xda: {kindString, 2, false}, 0xdb: {kindString, 4, false},
	0xdc: {kindArray, 2, false}, 0xdd: {kindArray, 4, false},
	0xde: {kindMap, 2, false}, 0xdf: {kindMap, 4, false},
}

func sized(k kind, n uint64, data []byte) (token, []byte, error) {
	if n > uint64(len(data)) { // every element takes at least a byte
		return token{}, nil, errTruncated
	}
	if k == kindString || k == kindBinary {
		return token{kind: k, bytes: data[:n]}, data[n:], nil
	}
	return token{kind: k, count: int(n)}, data, nil
}

// scan checks that data is exactly one well-formed value, of bounded depth and
// size, whose maps have distinct string keys. It must come before any decoding:
// the msgpack library allocates whatever a length claims and recurses without
// limit, and neither crash can be recovered from.
func scan(data []byte) error {
	type level struct {
		left int                 // values still to come, keys included
		keys map[string]struct{} // nil in an array
	}
	stack := append(make([]level, 0, maxDepth+1), level{left: 1})
	for elements := 0; len(stack) > 0; {
		top := &stack[len(stack)-1]
		if top.left == 0 {
			stack = stack[:len(stack)-1]
			continue
		}
		if elements++; elements > maxElements {
			return fmt.Errorf("more than %d values", maxElements)
		}
		tok, rest, err := nextToken(data)
		if err != nil {
			return err
		}
		data = rest
		if top.keys != nil && top.left%2 == 0 {
			if tok.kind != kindString {
				return fmt.Errorf("a map key is %s, not a string", tok.kind)
			}
			if _, seen := top.keys[string(tok.bytes)]; seen {
				return errors.New("a map has a duplicate key")
			}
			top.keys[string(tok.bytes)] = struct{}{}
		}
		top.left--
		if tok.kind != kindArray && tok.kind != kindMap {
			continue
		}
		if len(stack) > maxDepth {
			return fmt.Errorf("nested deeper than %d", maxDepth)
		}
		if tok.kind == kindMap {
			stack = append(stack, level{left: 2 * tok.count, keys: map[string]struct{}{}})
		} else {
			stack = append(stack, level{left: tok.count})
		}
	}
	if len(data) > 0 {
		return errors.New("bytes follow the end of the message")
	}
	return nil
}
