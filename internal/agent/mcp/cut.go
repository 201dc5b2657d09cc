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
	maxImageBytes   = 3 << 20 // in base64, under the 5 MB that models' APIs take
	maxListed       = 100
)

// An excerpt is the two ends of a text, and the count of the bytes between.
type excerpt struct {
	head, tail []byte
	omitted    int64
}

// excerptOf keeps up to limit bytes, and splits no character. The data may
// have lost some from its middle already, which dropped counts.
func excerptOf(data []byte, dropped int64, limit int) excerpt {
	if len(data) <= limit && dropped == 0 {
		return excerpt{head: data}
	}
	keep := min(limit, len(data))
	head, tail := display.TrimSplitEnd(data[:keep/2]), display.TrimSplitStart(data[len(data)-(keep-keep/2):])
	return excerpt{head, tail, dropped + int64(len(data)-len(head)-len(tail))}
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
