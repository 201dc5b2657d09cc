package mask_test

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandyard-project/sandyard/internal/egress/mask"
)

func TestReader_MasksEverySpellingWhereverItIsSplit(t *testing.T) {
	t.Parallel()
	m := mask.New("Bearer a/b+c&d", "xyxy")
	for _, form := range []string{
		"Bearer a/b+c&d", "a/b+c&d", "a%2Fb%2Bc%26d", "a%2fb%2bc%26d", `a\/b+c&d`, `a/b+c\u0026d`, "a/b+c&amp;d", "YS9iK2MmZA==", "xyxyxy",
	} {
		text, want := "<"+form+"> a/b", "<"+strings.Repeat("*", len(form))+"> a/b"
		sources := []io.Reader{iotest.OneByteReader(strings.NewReader(text))}
		for at := range len(text) {
			sources = append(sources, io.MultiReader(strings.NewReader(text[:at]), strings.NewReader(text[at:])))
		}
		for i, src := range sources {
			if got, err := io.ReadAll(m.Reader(src)); string(got) != want || err != nil {
				t.Errorf("%q, split %d = %q, %v, want %q", text, i, got, err, want)
			}
		}
	}
}

func TestReader_DropsTheStartOfASecretWhenItsSourceFails(t *testing.T) {
	t.Parallel()
	src := io.MultiReader(strings.NewReader("a secre"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(mask.New("secret").Reader(src)); string(got) != "a " || err == nil {
		t.Errorf("read %q, %v, want %q and an error", got, err, "a ")
	}
}

func TestHeader_MasksValuesAndRemovesNames(t *testing.T) {
	t.Parallel()
	h := http.Header{"X-Secret": {"1"}, "Location": {"/?key=secret"}}
	if mask.New("secret").Header(h); len(h) != 1 || h.Get("Location") != "/?key=******" {
		t.Errorf("header = %v, want only a masked Location", h)
	}
}

func FuzzReader(f *testing.F) {
	f.Add("<xyxyxy> a%2Fb xyx", uint8(3))
	secrets := []string{"xyxy", "a/b"}
	m := mask.New(secrets...)
	f.Fuzz(func(t *testing.T, text string, step uint8) {
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(text), int(step)+1) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		got, err := io.ReadAll(m.Reader(io.MultiReader(pieces...)))
		whole := http.Header{"A": {text}}
		if m.Header(whole); err != nil || string(got) != whole.Get("A") || len(got) != len(text) {
			t.Fatalf("read %q, %v; want %q", got, err, whole.Get("A"))
		}
		if slices.ContainsFunc(secrets, func(secret string) bool { return bytes.Contains(got, []byte(secret)) }) {
			t.Errorf("%q holds a secret", got)
		}
	})
}
