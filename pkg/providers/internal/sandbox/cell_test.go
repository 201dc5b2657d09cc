package sandbox

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func FuzzParseDisplays(f *testing.F) {
	for _, seed := range []string{"exception 1 1 1\nabc", "text/plain 2 0 1\n42image/svg+xml 0 1 0\n", "text/html 99999999 0 0\n<", strings.Repeat("a/b 0 0 0\n", maxDisplays+1)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		displays, raised := parseDisplays(data)
		if raised != nil && len(raised.Name+raised.Value+raised.Traceback) > wire.MaxExceptionBytes {
			t.Errorf("got an exception of over %d bytes", wire.MaxExceptionBytes)
		}
		var written []byte
		for _, d := range displays {
			if strings.Trim(d.Mime, "abcdefghijklmnopqrstuvwxyz0123456789/.+-") != "" || d.Item < 0 || !bytes.Contains(data, d.Data) {
				t.Fatalf("got the display %+v", d)
			}
			written = fmt.Appendf(written, "%s %d %d %d\n%s", d.Mime, len(d.Data), d.Item, map[bool]int{true: 1}[d.Value], d.Data)
		}
		if again, _ := parseDisplays(written); len(displays) > maxDisplays || len(written) > len(data) || !reflect.DeepEqual(again, displays) {
			t.Errorf("%d displays read back as %d, want the same, and at most %d", len(displays), len(again), maxDisplays)
		}
	})
}

func TestParseDisplays_AnExceptionFollowsTheLast(t *testing.T) {
	t.Parallel()
	full := strings.Repeat("x", wire.MaxExceptionBytes-1)
	for data, want := range map[string]*wire.Exception{
		"a/b 1 0 0\n7exception 1 2 3\nEv\nt\xffb":                         {Name: "E", Value: "v\n", Traceback: "tb"},
		strings.Repeat("a/b 0 0 0\n", maxDisplays) + "exception 1 0 0\nE": {Name: "E"},
		"exception 1 0 65535\nE" + full:                                   {Name: "E", Traceback: full},
		"exception 2 0 65535\nEE" + full:                                  nil,
		"exception 1 0 2\nEt":                                             nil,
		"a/b 17 0 0\nexception 1 0 0\nE":                                  nil,
	} {
		if _, got := parseDisplays([]byte(data)); !reflect.DeepEqual(got, want) {
			t.Errorf("%.60q gives %.60v, want %.60v", data, got, want)
		}
	}
}

func TestParseDisplays_DropsWhatWasCleared(t *testing.T) {
	t.Parallel()
	got, _ := parseDisplays([]byte("text/plain 1 0 0\na" + cleared + " 0 1 0\ntext/plain 1 0 0\nb"))
	if want := []wire.Display{{Mime: "text/plain", Data: []byte("b")}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
