// Package mask keeps secrets out of what an origin sends back. Each becomes as many
// asterisks as it had bytes, so lengths and offsets stay true. Where that could
// spoil data that is no echo, or cannot be done, the reply fails instead.
package mask

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"iter"
	"net/http"
	"slices"
	"strings"
)

// MinSecretBytes is the length from which a secret is taken not to occur in ordinary data.
const MinSecretBytes = 16

// The secrets that are found and not masked.
var (
	ErrShort      = errors.New("the reply holds a secret that is too short to mask")
	ErrCompressed = errors.New("the reply holds a secret inside a compressed file")
)

// A Secret is what a credential sends.
type Secret struct {
	// Header is the header's whole value.
	Header string
	// Password is set if Header encodes it, as Basic authentication does.
	Password string
}

// Short reports whether it could be ordinary data, and so is not masked.
func (s Secret) Short() bool { return len(s.token()) < MinSecretBytes }

// token returns the part that is secret.
func (s Secret) token() string {
	return cmp.Or(strings.TrimSpace(s.Password), withoutScheme(strings.TrimSpace(s.Header)))
}

// A Mask knows the spellings of some secrets.
type Mask struct {
	forms  []form
	masked func()
}

// A form is one spelling of a secret.
type form struct {
	text  []byte
	short bool // the secret is, whatever the length of this spelling
}

// New returns a Mask for the secrets and their common encodings. It calls masked before it yields anything that it has changed.
func New(masked func(), secrets ...Secret) *Mask {
	m := &Mask{masked: masked}
	for _, secret := range secrets {
		header := strings.TrimSpace(secret.Header) // as HTTP does
		token, short := secret.token(), secret.Short()
		all := slices.Concat(spellings(header), spellings(withoutScheme(header)), spellings(token), embeddings(token))
		slices.Sort(all)
		for _, text := range slices.Compact(all) {
			if text != "" {
				m.forms = append(m.forms, form{[]byte(text), short})
			}
		}
	}
	return m
}

// Margin returns how many bytes on each side of a part of a body show whether a secret reaches into it.
func (m *Mask) Margin() (margin int64) {
	for _, f := range m.forms {
		margin = max(margin, int64(len(f.text)-1))
	}
	return margin
}

// Header masks the values of h in place, and removes a field whose name holds a secret. After ErrShort, h is empty.
func (m *Mask) Header(h http.Header) error {
	for name, values := range h {
		if err := m.field(h, name, values); err != nil {
			clear(h)
			return err
		}
	}
	return nil
}

func (m *Mask) field(h http.Header, name string, values []string) error {
	lower := []byte(strings.ToLower(name)) // names arrive with their case changed
	for _, f := range m.forms {
		if !bytes.Contains(lower, bytes.ToLower(f.text)) {
			continue
		}
		if f.short {
			return ErrShort
		}
		m.masked()
		delete(h, name)
	}
	for i, value := range values {
		if bytes.HasSuffix(lower, []byte("-bin")) {
			var err error
			if value, err = m.binary(value); err != nil {
				return err
			}
		}
		masked, err := m.bytes([]byte(value))
		if err != nil {
			return err
		}
		values[i] = string(masked)
	}
	return nil
}

// binary masks within gRPC's binary metadata, which is base64. An asterisk in the text itself would fail the call.
func (m *Mask) binary(list string) (string, error) {
	items := strings.Split(list, ",")
	for i, item := range items {
		plain, err := base64.RawStdEncoding.DecodeString(strings.Trim(item, " ="))
		if err != nil {
			continue
		}
		masked, err := m.bytes(plain)
		if err != nil {
			return "", err
		}
		if !bytes.Equal(masked, plain) {
			items[i] = base64.RawStdEncoding.EncodeToString(masked)
		}
	}
	return strings.Join(items, ","), nil
}

// bytes returns a masked copy of plain.
func (m *Mask) bytes(plain []byte) ([]byte, error) {
	masked := slices.Clone(plain)
	return masked, m.cover(masked, plain, 0, int64(len(plain)))
}

// cover stars out of masked each place where plain holds a secret that reaches into
// plain[from:to]. Searching the one and writing the other finds secrets that overlap.
func (m *Mask) cover(masked, plain []byte, from, to int64) error {
	found := false
	for at, f := range m.matches(plain) {
		if int64(at+len(f.text)) <= from || int64(at) >= to {
			continue
		}
		if f.short {
			return ErrShort
		}
		found = true
		for i := range f.text {
			masked[at+i] = '*'
		}
	}
	if found {
		m.masked()
	}
	return nil
}

// matches yields each offset at which plain holds a secret.
func (m *Mask) matches(plain []byte) iter.Seq2[int, form] {
	return func(yield func(int, form) bool) {
		for _, f := range m.forms {
			for at := 0; ; at++ {
				i := bytes.Index(plain[at:], f.text)
				if i < 0 {
					break
				}
				at += i
				if !yield(at, f) {
					return
				}
			}
		}
	}
}

// undecided returns the length of the longest end of plain that more bytes could make a secret.
func (m *Mask) undecided(plain []byte) (longest int) {
	for _, f := range m.forms {
		for n := min(len(f.text)-1, len(plain)); n > longest; n-- {
			if bytes.HasPrefix(f.text, plain[len(plain)-n:]) {
				longest = n
			}
		}
	}
	return longest
}
