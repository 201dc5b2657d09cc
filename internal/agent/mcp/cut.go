package mcp

import (
	"fmt"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/display"
)

// What one answer may hold. A client may show a model both its text and its structured form.
const (
	maxStreamBytes  = 12 << 10 // of stdout, and of stderr
	maxFileBytes    = 32 << 10
	maxDisplayBytes = 8 << 10  // of one form of a value or table
	maxShownBytes   = 24 << 10 // of those in all
	maxMessageBytes = 2 << 10
	maxImages       = 8
	maxListed       = 100
)

// An excerpt is the two ends of a text, and the count of the bytes between.
type excerpt struct {
	head, tail []byte
	omitted    int64
	gapAt      int // the offset of the first of those
}

// excerptOf keeps up to limit bytes, and splits no character. The data may
// have lost some from its middle already, which dropped counts.
func excerptOf(data []byte, dropped int64, limit int) excerpt {
	if len(data) <= limit && dropped == 0 {
		return excerpt{head: data}
	}
	keep := min(limit, len(data))
	head, tail := display.TrimSplitEnd(data[:keep/2]), display.TrimSplitStart(data[len(data)-(keep-keep/2):])
	return excerpt{head, tail, dropped + int64(len(data)-len(head)-len(tail)), len(head)}
}

// outputExcerpt is excerptOf for what a program printed, which it gives as a terminal would show it.
// Its counts are those of the bytes that were printed.
func outputExcerpt(data []byte, dropped int64, limit int) excerpt {
	if dropped == 0 {
		if whole := display.Screen(data); len(whole) <= limit {
			return excerpt{head: whole}
		}
	}
	e := excerptOf(data, dropped, limit)
	e.head, e.tail = display.Screen(e.head), display.Screen(e.tail)
	return e
}

// text marks the gap, if there is one, and adds hint to the mark.
func (e excerpt) text(hint string) string {
	s := string(e.head)
	if e.omitted > 0 {
		s += fmt.Sprintf("\n[... %d bytes left out%s ...]\n%s", e.omitted, hint, e.tail)
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

func cut(data []byte, limit int) string { return excerptOf(data, 0, limit).text("") }
