package sandbox

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func FuzzParseDisplays(f *testing.F) {
	for _, seed := range []string{"text/plain 2 0 1\n42image/svg+xml 0 1 0\n", "text/html 99999999 0 0\n<", strings.Repeat("a/b 0 0 0\n", maxDisplays+1)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		displays := parseDisplays(data)
		var written []byte
		for _, d := range displays {
			if strings.Trim(d.Mime, "abcdefghijklmnopqrstuvwxyz0123456789/.+-") != "" || d.Item < 0 || !bytes.Contains(data, d.Data) {
				t.Fatalf("got the display %+v", d)
			}
			written = fmt.Appendf(written, "%s %d %d %d\n%s", d.Mime, len(d.Data), d.Item, map[bool]int{true: 1}[d.Value], d.Data)
		}
		if again := parseDisplays(written); len(displays) > maxDisplays || len(written) > len(data) || !reflect.DeepEqual(again, displays) {
			t.Errorf("%d displays read back as %d, want the same, and at most %d", len(displays), len(again), maxDisplays)
		}
	})
}
