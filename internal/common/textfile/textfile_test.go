package textfile_test

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandyard-project/sandyard/internal/common/textfile"
)

func TestNewReader_GivesUTF8(t *testing.T) {
	t.Parallel()
	for in, want := range map[string]string{
		"":                              "",
		"é\r\n":                         "é\r\n",
		"\xef\xbb\xbfa\xff":             "a\xff",
		"\xef\xbb":                      "\xef\xbb",
		"\xff":                          "\xff",
		"\xffa\xfe":                     "\xffa\xfe",
		"\xff\xfe":                      "",
		"\xff\xfea\x00\x3d\xd8\x00\xde": "a😀",
		"\xfe\xff\x00a\xd8\x3d\xde\x00": "a😀",
	} {
		got, err := io.ReadAll(textfile.NewReader(iotest.OneByteReader(strings.NewReader(in))))
		if err != nil || string(got) != want {
			t.Errorf("read %q = %q, %v; want %q", in, got, err, want)
		}
	}
}

// A tripwire stands for input that has not been written yet.
type tripwire struct{ touched bool }

func (w *tripwire) Read([]byte) (int, error) {
	w.touched = true
	return 0, io.EOF
}

func TestNewReader_WaitsForNoMoreThanALine(t *testing.T) {
	t.Parallel()
	for _, in := range []string{"\n", "a\n", "\xef\n", "\xef\xbb\xbf\n", "\xff\xfe\n\x00", "\xfe\xff\x00\n"} {
		var later tripwire
		_, err := bufio.NewReader(textfile.NewReader(io.MultiReader(strings.NewReader(in), &later))).ReadString('\n')
		if err != nil || later.touched {
			t.Errorf("first line of %q: error %v, read further %v; want neither", in, err, later.touched)
		}
	}
}

func TestNewReader_PassesOnAnEarlyError(t *testing.T) {
	t.Parallel()
	got, err := io.ReadAll(textfile.NewReader(iotest.TimeoutReader(strings.NewReader("\xef"))))
	if string(got) != "\xef" || !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("read = %q, %v; want the byte and %v", got, err, iotest.ErrTimeout)
	}
}
