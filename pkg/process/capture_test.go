package process_test

import (
	"bytes"
	"math"
	"reflect"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/process"
)

// fill writes data to c in pieces that may overlap.
func fill(t *rapid.T, c *process.Capture, data []byte) {
	for int(c.Size()) < len(data) {
		from := rapid.IntRange(0, int(c.Size())).Draw(t, "from")
		to := rapid.IntRange(int(c.Size())+1, len(data)).Draw(t, "to")
		if n, err := c.WriteAt(data[from:to], int64(from)); n != to-from || err != nil {
			t.Fatalf("WriteAt = %d, %v, want %d, nil", n, err, to-from)
		}
	}
}

func TestCapture_KeepsBothEndsOfTextAsText(t *testing.T) {
	t.Parallel()
	testproperty.Check(t, func(t *rapid.T) {
		data, limit := []byte(rapid.StringN(1, 80, -1).Draw(t, "text")), rapid.IntRange(0, 64).Draw(t, "limit")
		c := process.NewCapture(limit)
		fill(t, c, data)
		out := c.Output()
		kept := len(out.Head) + len(out.Tail)
		switch {
		case len(data) <= limit && !bytes.Equal(out.Head, data):
			t.Fatalf("Head = %q, want all of %q", out.Head, data)
		case kept > limit, kept < min(limit, len(data))-6, kept+int(out.Dropped) != len(data):
			t.Fatalf("kept %d and dropped %d of %d bytes under a limit of %d", kept, out.Dropped, len(data), limit)
		case !bytes.HasPrefix(data, out.Head), !bytes.HasSuffix(data, out.Tail), !utf8.Valid(out.Head), !utf8.Valid(out.Tail):
			t.Fatalf("Output = %q … %q, want the ends of %q", out.Head, out.Tail, data)
		}
	})
}

func TestCapture_ReplayGivesALateReaderTheSameOutput(t *testing.T) {
	t.Parallel()
	testproperty.Check(t, func(t *rapid.T) {
		data, limit := rapid.SliceOfN(rapid.Byte(), 1, 200).Draw(t, "data"), rapid.IntRange(1, 64).Draw(t, "limit")
		whole, late := process.NewCapture(limit), process.NewCapture(limit)
		fill(t, whole, data)
		fill(t, late, data[:rapid.IntRange(0, len(data)).Draw(t, "seen")])
		piece := make([]byte, rapid.IntRange(1, 20).Draw(t, "piece"))
		for offset := int64(0); offset < whole.Size(); {
			n, at := whole.Next(piece, offset)
			_, _ = late.WriteAt(piece[:n], at)
			offset = at + int64(n)
		}
		if got, want := late.Output(), whole.Output(); !reflect.DeepEqual(got, want) {
			t.Fatalf("Output = %+v, want %+v", got, want)
		}
	})
}

func TestCapture_TakesAnyOffset(t *testing.T) {
	t.Parallel()
	c := process.NewCapture(16)
	for _, offset := range []int64{-1, math.MaxInt64} {
		if _, err := c.WriteAt([]byte("x"), offset); err == nil || c.Output() != nil {
			t.Errorf("WriteAt(%d) error = %v with output %v, want an error and none", offset, err, c.Output())
		}
	}
	_, _ = c.WriteAt([]byte("a"), 0)
	_, _ = c.WriteAt([]byte("z"), 1<<60)
	if out := c.Output(); string(out.Head) != "a" || out.Dropped != 1<<60-1 || string(out.Tail) != "z" {
		t.Errorf("Output = %+v, want a, a gap, z", out)
	}
}
