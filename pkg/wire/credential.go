package wire

import (
	"cmp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Limits of a session's credentials.
const (
	MaxCredentialBytes = 8 << 10
	MaxCredentials     = 8 // that one session holds at once
	// MaxCredentialLifetime is shorter than the life of the record of a session that has no sandbox.
	MaxCredentialLifetime     = 24 * time.Hour
	DefaultCredentialLifetime = time.Hour

	// FingerprintBytes is the length of a request's Fingerprint.
	FingerprintBytes = 16
)

// ValidateCredentialName does not quote the name, which may be a value that was typed in its place.
func ValidateCredentialName(name string) error {
	if ValidateExtensionName(name) != nil {
		return invalid("a credential's name must be 1 to %d lower-case letters, digits, - and _, starting with a letter", maxExtensionNameBytes)
	}
	return nil
}

// ValidateCredentialValue checks what is sealed, and never quotes it.
func ValidateCredentialValue(value string) error {
	switch {
	case strings.TrimSpace(value) == "":
		return invalid("the credential's value is empty")
	case len(value) > MaxCredentialBytes:
		return Errorf(CodeTooLarge, "the credential's value is over the limit of %d bytes (%d KiB)", MaxCredentialBytes, MaxCredentialBytes>>10)
	case !utf8.ValidString(value):
		return invalid("the credential's value is not UTF-8 text")
	case strings.ContainsAny(value, "\r\n"):
		return invalid("the credential's value has more than one line")
	case strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) }):
		return invalid("the credential's value holds a control character, or another that cannot be seen")
	}
	return nil
}

// ValidateCredentialLifetime checks how long a credential is to last.
func ValidateCredentialLifetime(lifetime Millis) error {
	if lifetime <= 0 || lifetime > MillisOf(MaxCredentialLifetime) {
		return invalid("a credential's time must be above zero, and at most %d hours; set it again before it ends", MaxCredentialLifetime/time.Hour)
	}
	return nil
}

func validateCredential(r *ExecutionRequest) error {
	if err := ValidateCredentialName(r.Credential); err != nil {
		return err
	}
	switch {
	case r.Remove && (r.Sealed != nil || r.Lifetime != 0 || len(r.Fingerprint) > 0):
		return invalid("remove takes no value and no time")
	case r.Remove:
		return nil
	case r.Sealed == nil || len(r.Fingerprint) != FingerprintBytes:
		return invalid("credential needs either remove, or a sealed value and its fingerprint of %d bytes", FingerprintBytes)
	}
	return cmp.Or(ValidateCredentialLifetime(r.Lifetime), r.Sealed.validate())
}

func (s *SealedValue) validate() error {
	switch {
	case len(s.Ciphertext) > MaxCredentialBytes+tagBytes:
		return tooLarge("the credential's value", len(s.Ciphertext)-tagBytes, MaxCredentialBytes)
	case len(s.Keys) > MaxSealingKeys:
		return Errorf(CodeTooLarge, "the value is sealed for %d keys; the limit is %d", len(s.Keys), MaxSealingKeys)
	case len(s.Ciphertext) <= tagBytes, len(s.Keys) == 0, s.Ends <= 0:
		return invalid("the sealed value lacks its ciphertext, its keys or its end")
	}
	for _, key := range s.Keys {
		if len(key.Wrapped) != wrappedBytes {
			return invalid("a wrapped key has %d bytes, not %d", len(key.Wrapped), wrappedBytes)
		}
	}
	return nil
}
