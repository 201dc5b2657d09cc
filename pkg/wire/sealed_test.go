package wire_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const sealedToken = "ghs_0123456789abcdefghij"

var (
	binding     = wire.Binding{Tenant: "acme", Scope: wire.Digest{1}, Name: "git"}
	openingKeys = []wire.OpeningKey{wire.DeriveOpeningKey([]byte("first")), wire.DeriveOpeningKey([]byte("second")), wire.DeriveOpeningKey([]byte("third"))}
)

// sealToken seals for the first two of openingKeys.
func sealToken(t testing.TB) *wire.SealedValue {
	t.Helper()
	sealed, err := binding.Seal(sealedToken, 1000, []wire.SealingKey{openingKeys[0].Public(), openingKeys[1].Public()})
	if err != nil {
		t.Fatal(err)
	}
	return sealed
}

func TestSealedValue_OpensOnlyWithAKeyThatItWasSealedFor(t *testing.T) {
	t.Parallel()
	sealed := sealToken(t)
	if bytes.Contains(wire.Marshal(sealed), []byte(sealedToken)) {
		t.Error("the sealed value holds the plain one")
	}
	for _, keys := range [][]wire.OpeningKey{openingKeys[:1], openingKeys[1:2], {openingKeys[2], openingKeys[0]}} {
		if got, err := binding.Open(sealed, keys); got != sealedToken || err != nil {
			t.Errorf("Open = %q, %v, want the token", got, err)
		}
	}
	if _, err := binding.Open(sealed, openingKeys[2:]); !errors.Is(err, wire.ErrOtherKey) {
		t.Errorf("with another key: %v, want %v", err, wire.ErrOtherKey)
	}
}

func TestSealedValue_CannotBeMovedOrLengthened(t *testing.T) {
	t.Parallel()
	for what, change := range map[string]func(*wire.Binding, *wire.SealedValue){
		"tenant":     func(b *wire.Binding, _ *wire.SealedValue) { b.Tenant = "globex" },
		"scope":      func(b *wire.Binding, _ *wire.SealedValue) { b.Scope[31]++ },
		"name":       func(b *wire.Binding, _ *wire.SealedValue) { b.Name = "api" },
		"end":        func(_ *wire.Binding, s *wire.SealedValue) { s.Ends++ },
		"ciphertext": func(_ *wire.Binding, s *wire.SealedValue) { s.Ciphertext = sealToken(t).Ciphertext },
		"key":        func(_ *wire.Binding, s *wire.SealedValue) { s.Keys[0].Wrapped = s.Keys[1].Wrapped },
	} {
		b, sealed := binding, sealToken(t)
		change(&b, sealed)
		if got, err := b.Open(sealed, openingKeys); got != "" || !errors.Is(err, wire.ErrWrongSeal) {
			t.Errorf("with another %s: %q, %v, want %v", what, got, err, wire.ErrWrongSeal)
		}
	}
}

func FuzzSealedValue(f *testing.F) {
	f.Add(wire.Marshal(sealToken(f)))
	f.Add(wire.Marshal(wire.SealedValue{Keys: []wire.WrappedKey{{For: openingKeys[0].Public()}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var sealed wire.SealedValue
		if wire.Unmarshal(data, &sealed) != nil {
			return
		}
		if got, err := binding.Open(&sealed, openingKeys); err == nil && (got != sealedToken || sealed.Ends != 1000) {
			t.Errorf("it opened as %q, to end at %d", got, sealed.Ends)
		}
	})
}
