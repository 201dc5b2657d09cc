package extension

import (
	"encoding/binary"
	"slices"
)

// emptyLoop does nothing, but a loop's start is where the runtime looks at the clock.
var emptyLoop = []byte{0x03, 0x40, 0x0b}

// interruptible returns a valid module as it is compiled. Each function starts with a loop, or
// else recursion could never be stopped. Custom sections, which Validate does not read, are left out.
func interruptible(module []byte) []byte {
	out := slices.Clone(module[:8])
	for all := (&reader{data: module[8:]}); len(all.data) > 0; {
		id, section := all.byte(), all.sized()
		if id == sectionCode {
			section = withLoops(&reader{data: section})
		}
		if id != sectionCustom {
			out = append(binary.AppendUvarint(append(out, id), uint64(len(section))), section...)
		}
	}
	return out
}

func withLoops(code *reader) []byte {
	n := code.count()
	out := binary.AppendUvarint(nil, n)
	for range n {
		body := code.sized()
		rest := &reader{data: body}
		rest.locals()
		out = binary.AppendUvarint(out, uint64(len(body)+len(emptyLoop)))
		out = append(append(append(out, body[:len(body)-len(rest.data)]...), emptyLoop...), rest.data...)
	}
	return out
}
