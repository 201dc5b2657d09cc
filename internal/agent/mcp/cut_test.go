package mcp

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestExcerpt_CountsEveryByteAndSplitsNoCharacter(t *testing.T) {
	t.Parallel()
	data := []byte(strings.Repeat("a€😀é", 10))
	for limit := range len(data) + 2 {
		for _, dropped := range []int64{0, 7} {
			e := excerptOf(data, dropped, limit)
			kept := len(e.head) + len(e.tail)
			if kept > limit || int64(kept)+e.omitted != int64(len(data))+dropped ||
				!utf8.Valid(e.head) || !utf8.Valid(e.tail) || !bytes.HasPrefix(data, e.head) || !bytes.HasSuffix(data, e.tail) {
				t.Errorf("excerptOf(%d dropped, limit %d) = %q, %d omitted, %q", dropped, limit, e.head, e.omitted, e.tail)
			}
		}
	}
}
