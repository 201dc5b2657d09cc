package trust_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/sandyard-project/sandyard/internal/guest/trust"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRoot(t testing.TB) trust.Root { return trust.Parse(testregistry.NewCA(t).PEM())[0] }

func bundle(root trust.Root) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root})
}

func jks(t testing.TB, password string, entries map[string]trust.Root) []byte {
	store, written := keystore.New(), new(bytes.Buffer)
	for alias, root := range entries {
		must(t, store.SetTrustedCertificateEntry(alias, keystore.TrustedCertificateEntry{
			CreationTime: time.Now(), Certificate: keystore.Certificate{Type: "X.509", Content: root},
		}))
	}
	must(t, store.Store(written, []byte(password)))
	return written.Bytes()
}

func p12(t testing.TB, encoder *pkcs12.Encoder, root trust.Root) []byte {
	certificate, err := x509.ParseCertificate(root)
	must(t, err)
	content, err := encoder.EncodeTrustStore([]*x509.Certificate{certificate}, "")
	must(t, err)
	return content
}

func names(roots ...trust.Root) (sorted []string) {
	for _, root := range roots {
		sorted = append(sorted, root.Name())
	}
	slices.Sort(sorted)
	return sorted
}

// A storeFile is a store on disk.
type storeFile struct {
	kind trust.Kind
	path string
}

func newStoreFile(t *testing.T, kind trust.Kind, content []byte, mode os.FileMode) storeFile {
	path := filepath.Join(t.TempDir(), "store")
	must(t, os.WriteFile(path, content, mode))
	must(t, os.Chmod(path, mode))
	return storeFile{kind, path}
}

func (s storeFile) update(roots ...trust.Root) error {
	return s.kind.Update(func(flags int) (*os.File, error) { return os.OpenFile(s.path, flags, 0) }, roots)
}

func (s storeFile) content(t *testing.T) []byte {
	content, err := os.ReadFile(s.path)
	must(t, err)
	return content
}

func (s storeFile) want(t *testing.T, want ...trust.Root) {
	t.Helper()
	held := trust.Parse(s.content(t))
	if s.kind == trust.KeyStore {
		store := keystore.New()
		must(t, store.Load(bytes.NewReader(s.content(t)), []byte("changeit")))
		for _, alias := range store.Aliases() {
			entry, err := store.GetTrustedCertificateEntry(alias)
			must(t, err)
			held = append(held, entry.Certificate.Content)
		}
	}
	if !slices.Equal(names(held...), names(want...)) {
		t.Errorf("the store holds %q, want %q", names(held...), names(want...))
	}
}

func TestUpdate_ReplacesTheWorkersRootsAndKeepsTheStoresOwn(t *testing.T) {
	t.Parallel()
	own, first, second := newRoot(t), newRoot(t), newRoot(t)
	for name, s := range map[string]storeFile{
		"PEM":                    newStoreFile(t, trust.Bundle, bundle(own), 0o644),
		"PEM with CRLF":          newStoreFile(t, trust.Bundle, bytes.ReplaceAll(bundle(own), []byte("\n"), []byte("\r\n")), 0o644),
		"PEM with no last LF":    newStoreFile(t, trust.Bundle, bytes.TrimSpace(bundle(own)), 0o644),
		"PEM that Debian remade": newStoreFile(t, trust.Bundle, slices.Concat(bundle(own), newRoot(t).PEM()), 0o644),
		"JKS":                    newStoreFile(t, trust.KeyStore, jks(t, "changeit", map[string]trust.Root{"own": own}), 0o644),
		"JKS that Debian remade": newStoreFile(t, trust.KeyStore, jks(t, "changeit", map[string]trust.Root{"own": own, "debian:" + second.Name() + ".pem": second}), 0o644),
		"PKCS 12":                newStoreFile(t, trust.KeyStore, p12(t, pkcs12.Passwordless, own), 0o644),
	} {
		t.Run(name, func(t *testing.T) {
			must(t, s.update(first))
			s.want(t, own, first)
			before := s.content(t)
			must(t, s.update(first))
			if !bytes.Equal(s.content(t), before) {
				t.Error("the same roots changed the store again")
			}
			must(t, s.update(second, own))
			s.want(t, own, second)
			must(t, s.update())
			s.want(t, own)
		})
	}
}

func TestUpdate_LeavesWhatIsNoPublicStore(t *testing.T) {
	t.Parallel()
	own := newRoot(t)
	whole := jks(t, "changeit", map[string]trust.Root{"own": own})
	for name, s := range map[string]storeFile{
		"text":                newStoreFile(t, trust.Bundle, []byte("root:x:0:0::/root:/bin/sh\n"), 0o644),
		"empty":               newStoreFile(t, trust.Bundle, nil, 0o644),
		"private":             newStoreFile(t, trust.KeyStore, whole, 0o640),
		"too large":           newStoreFile(t, trust.Bundle, append(bundle(own), make([]byte, trust.MaxStoreBytes)...), 0o644),
		"cut short":           newStoreFile(t, trust.KeyStore, whole[:len(whole)/2], 0o644),
		"another password":    newStoreFile(t, trust.KeyStore, jks(t, "another", map[string]trust.Root{"own": own}), 0o644),
		"PKCS 12 with rounds": newStoreFile(t, trust.KeyStore, p12(t, pkcs12.Modern2023, own), 0o644),
	} {
		before := s.content(t)
		if err := s.update(newRoot(t)); err == nil || !bytes.Equal(s.content(t), before) {
			t.Errorf("%s: Update = %v; want an error, and the file as it was", name, err)
		}
	}
}

func FuzzWith(f *testing.F) {
	own, added := newRoot(f), []trust.Root{newRoot(f)}
	f.Add(slices.Concat(own.PEM(), bundle(own)))
	f.Add(jks(f, "changeit", map[string]trust.Root{"own": own}))
	f.Add(p12(f, pkcs12.Passwordless, own))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, kind := range []trust.Kind{trust.Bundle, trust.KeyStore} {
			changed, err := kind.With(content, added)
			if err == nil && !bytes.Contains(changed, added[0]) && !bytes.Contains(changed, bundle(added[0])) {
				t.Errorf("the %s lacks the root", kind)
			}
		}
	})
}
