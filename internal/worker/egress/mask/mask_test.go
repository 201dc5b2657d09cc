package mask_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
)

const secret = "a-secret-of-some-length"

func newMask(headers ...string) *mask.Mask {
	var secrets []mask.Secret
	for _, header := range headers {
		secrets = append(secrets, mask.Secret{Header: header})
	}
	return mask.New(func() {}, secrets...)
}

func TestReader_MasksASecretWithinALargerEncodedText(t *testing.T) {
	t.Parallel()
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for before := range 3 {
			text := encoding.EncodeToString([]byte("???"[:before] + secret + "???"))
			if got, _ := io.ReadAll(newMask(secret).Reader(strings.NewReader(text))); bytes.Count(got, []byte("*")) < len(secret)*4/3-1 {
				t.Errorf("%q became %q", text, got)
			}
		}
	}
}

func TestReader_MasksEverySpellingWhereverItIsSplit(t *testing.T) {
	t.Parallel()
	m := newMask("Bearer 123456789a/b+c&d", strings.Repeat("xy", 8))
	for _, form := range []string{
		"Bearer 123456789a/b+c&d", "123456789a/b+c&d", "123456789a%2Fb%2Bc%26d", "123456789a%2fb%2bc%26d", `123456789a\/b+c&d`,
		`123456789a/b+c\u0026d`, "123456789a/b+c&amp;d", "MTIzNDU2Nzg5YS9iK2MmZA==", strings.Repeat("xy", 9),
		strings.Repeat("7879", 8), strings.Repeat("x\x00y\x00", 7) + "x\x00y",
	} {
		text, want := "<"+form+"> 123", "<"+strings.Repeat("*", len(form))+"> 123"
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
	src := io.MultiReader(strings.NewReader("a "+secret[:9]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(newMask(secret).Reader(src)); string(got) != "a " || err == nil {
		t.Errorf("read %q, %v, want %q and an error", got, err, "a ")
	}
}

func TestHeader_MasksValuesAndRemovesNames(t *testing.T) {
	t.Parallel()
	h := http.Header{"X-" + strings.ToUpper(secret): {"1"}, "Location": {"/?key=" + secret}}
	if err := newMask(secret).Header(h); err != nil || len(h) != 1 || h.Get("Location") != "/?key="+strings.Repeat("*", len(secret)) {
		t.Errorf("header = %v, want only a masked Location", h)
	}
}

func FuzzReader(f *testing.F) {
	f.Add("<xyxyxyxyxyxyxyxyxy> 1234567890123a%2Fb xyx", uint8(3))
	secrets := []string{strings.Repeat("xy", 8), "1234567890123a/b"}
	m := newMask(secrets...)
	f.Fuzz(func(t *testing.T, text string, step uint8) {
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(text), int(step)+1) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		got, err := io.ReadAll(m.Reader(io.MultiReader(pieces...)))
		whole := http.Header{"A": {text}}
		if err := errors.Join(err, m.Header(whole)); err != nil || string(got) != whole.Get("A") || len(got) != len(text) {
			t.Fatalf("read %q, %v; want %q", got, err, whole.Get("A"))
		}
		if slices.ContainsFunc(secrets, func(secret string) bool { return bytes.Contains(got, []byte(secret)) }) {
			t.Errorf("%q holds a secret", got)
		}
	})
}
