package wire_test

import (
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func credentialRequest(t testing.TB) *wire.ExecutionRequest {
	t.Helper()
	return &wire.ExecutionRequest{
		Op: wire.OpCredential, Profile: "p", Session: "s", Credential: "git", Sealed: sealToken(t), Fingerprint: make([]byte, wire.FingerprintBytes),
		Lifetime: wire.MillisOf(wire.MaxCredentialLifetime),
	}
}

func TestCredential_IsValidated(t *testing.T) {
	t.Parallel()
	if r := credentialRequest(t); r.Validate() != nil || r.Protocol() != wire.Protocol8 {
		t.Errorf("a sound request gives %v, at protocol %d", r.Validate(), r.Protocol())
	}
	for want, change := range map[string]func(*wire.ExecutionRequest){
		"credential's name":     func(r *wire.ExecutionRequest) { r.Credential = "" },
		"remove takes no value": func(r *wire.ExecutionRequest) { r.Remove = true },
		"either remove":         func(r *wire.ExecutionRequest) { r.Sealed = nil },
		"fingerprint":           func(r *wire.ExecutionRequest) { r.Fingerprint = r.Fingerprint[1:] },
		"at most 24 hours":      func(r *wire.ExecutionRequest) { r.Lifetime++ },
		"the limit is 16":       func(r *wire.ExecutionRequest) { r.Sealed.Keys = make([]wire.WrappedKey, wire.MaxSealingKeys+1) },
		"lacks":                 func(r *wire.ExecutionRequest) { r.Sealed.Keys = nil },
		"a wrapped key":         func(r *wire.ExecutionRequest) { r.Sealed.Keys[1].Wrapped = nil },
	} {
		r := credentialRequest(t)
		change(r)
		if err := r.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Validate = %v, want %q", err, want)
		}
	}
}

func FuzzCredentialRequest(f *testing.F) {
	f.Add(wire.Marshal(credentialRequest(f)))
	f.Add(wire.Marshal(wire.ExecutionRequest{Op: wire.OpCredential, Profile: "p", Session: "s", Credential: "git", Remove: true}))
	f.Fuzz(func(t *testing.T, body []byte) {
		r, err := (&wire.Envelope{Protocol: wire.NewestProtocol, Body: body}).Request(wire.NewestProtocol)
		if err != nil || r.Op != wire.OpCredential {
			return
		}
		if _, err := (&wire.Envelope{Protocol: wire.Protocol7, Body: body}).Request(wire.Protocol7); wire.CodeOf(err) != wire.CodeUnsupportedProtocol {
			t.Errorf("an older worker answers %v", err)
		}
		if r.Remove == (r.Sealed != nil) {
			t.Errorf("it took %+v, which must either set or remove", r)
		}
	})
}

func FuzzCredentialValue(f *testing.F) {
	for _, seed := range []string{"Bearer abc", "pässword", "a\r\nHost: b", "a\x00", "\uFEFFa", "\xff", " "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if wire.ValidateCredentialValue(value) == nil && !httpguts.ValidHeaderFieldValue(value) {
			t.Errorf("it took %q, which no header can carry", value)
		}
		if err := wire.ValidateCredentialValue(sealedToken + value); err != nil && strings.Contains(err.Error(), sealedToken[:6]) {
			t.Errorf("the refusal quotes the value: %v", err)
		}
	})
}
