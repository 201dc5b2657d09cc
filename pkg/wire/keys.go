package wire

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"slices"
)

// A PublicKey is an Ed25519 public key.
type PublicKey [ed25519.PublicKeySize]byte

// String returns k in hexadecimal.
func (k PublicKey) String() string { return hex.EncodeToString(k[:]) }

// A PrivateKey signs messages. It comes from GenerateKey or KeyFromSeed; the zero value is no key.
type PrivateKey struct{ key ed25519.PrivateKey }

// GenerateKey makes a new key.
func GenerateKey() PrivateKey {
	var seed [ed25519.SeedSize]byte
	rand.Read(seed[:])
	return PrivateKey{ed25519.NewKeyFromSeed(seed[:])}
}

// KeyFromSeed restores a key from its Seed.
func KeyFromSeed(seed []byte) (PrivateKey, error) {
	if len(seed) != ed25519.SeedSize {
		return PrivateKey{}, errors.New("a signing key's seed has 32 bytes")
	}
	return PrivateKey{ed25519.NewKeyFromSeed(seed)}, nil
}

// Seed returns the secret that k is made from.
func (k PrivateKey) Seed() []byte { return k.key.Seed() }

// Public returns the key that verifies k's signatures.
func (k PrivateKey) Public() PublicKey { return PublicKey(k.key[ed25519.SeedSize:]) }

// String names the public key, so that printing k gives no secret away.
func (k PrivateKey) String() string { return "private key of " + k.Public().String() }

// A label keeps a signature for one kind of message from passing for another.
type label string

const (
	labelRequest label = "sandyard/request/1"
	labelResult  label = "sandyard/result/1"
	labelKey     label = "sandyard/key/1"
	labelAdvert  label = "sandyard/advert/1"
	labelOpen    label = "sandyard/channel-open/1"
	labelAccept  label = "sandyard/channel-accept/1"

	labelProgress   label = "sandyard/progress/1"
	labelManifest   label = "sandyard/manifest/1"
	labelApproval   label = "sandyard/approval/1"
	labelWitness    label = "sandyard/witness/1"
	labelWithdrawal label = "sandyard/withdrawal/1"
	labelProof      label = "sandyard/guest-proof/1"
)

func (l label) before(payload []byte) []byte { return slices.Concat([]byte(l), []byte{0}, payload) }

// seal returns v's encoding followed by k's signature of it.
func (k PrivateKey) seal(l label, v any) []byte {
	payload := Marshal(v)
	return append(payload, ed25519.Sign(k.key, l.before(payload))...)
}

// payloadOf returns a sealed message less its signature: nothing, if it is too
// short to have one.
func payloadOf(message []byte) []byte { return message[:max(0, len(message)-ed25519.SignatureSize)] }

// signed reports whether k sealed message under l.
func (k PublicKey) signed(l label, message []byte) bool {
	payload := payloadOf(message)
	return ed25519.Verify(k[:], l.before(payload), message[len(payload):])
}
