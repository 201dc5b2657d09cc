package wire

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	// MaxSealingKeys is how many keys one value can be sealed for.
	MaxSealingKeys = 16

	valueKeyBytes = 32
	tagBytes      = 16
	wrappedBytes  = len(SealingKey{}) + valueKeyBytes + tagBytes
)

// The reasons why a SealedValue does not open.
var (
	ErrOtherKey  = errors.New("it was sealed for other workers' keys")
	ErrWrongSeal = errors.New("it was sealed for another session, name or end, or has been altered")
)

// A SealingKey is the X25519 public key for which agents seal what only workers may read.
type SealingKey [32]byte

// An OpeningKey is the private half of a SealingKey. It comes from DeriveOpeningKey.
type OpeningKey struct {
	private *ecdh.PrivateKey
}

// DeriveOpeningKey returns the key of the workers that have this secret.
func DeriveOpeningKey(secret []byte) OpeningKey {
	seed, _ := hkdf.Key(sha256.New, secret, nil, "sandyard/sealing-key/1", len(SealingKey{})) // only a length can be wrong
	private, _ := ecdh.X25519().NewPrivateKey(seed)
	return OpeningKey{private}
}

// Public returns the key that adverts carry.
func (k OpeningKey) Public() SealingKey { return SealingKey(k.private.PublicKey().Bytes()) }

// A SealedValue is the value of a session's credential. It is encrypted once, under a key of its own that is wrapped for each SealingKey.
type SealedValue struct {
	Ends       Instant      `msgpack:"ends"`
	Ciphertext []byte       `msgpack:"ciphertext"`
	Keys       []WrappedKey `msgpack:"keys"`
}

// A WrappedKey is the key of a SealedValue, for the workers that have one SealingKey.
type WrappedKey struct {
	For     SealingKey `msgpack:"for"`
	Wrapped []byte     `msgpack:"wrapped"`
}

// A Binding says whose a SealedValue is. It opens under no other.
type Binding struct {
	Tenant string
	Scope  Digest
	Name   string
}

func (b Binding) info(ends Instant) []byte {
	info := digest("sandyard/credential/1", []byte(b.Tenant), b.Scope[:], []byte(b.Name), binary.BigEndian.AppendUint64(nil, uint64(ends)))
	return info[:]
}

// Seal encrypts a value for the workers that have any of the keys.
func (b Binding) Seal(value string, ends Instant, keys []SealingKey) (*SealedValue, error) {
	info, valueKey := b.info(ends), make([]byte, valueKeyBytes)
	rand.Read(valueKey)
	aead, nonce := valueCipher(valueKey)
	sealed := &SealedValue{Ends: ends, Ciphertext: aead.Seal(nil, nonce, []byte(value), info)}
	for _, key := range keys {
		public, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(key[:])
		if err != nil {
			return nil, fmt.Errorf("read a worker's sealing key: %w", err)
		}
		wrapped, err := hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), info, valueKey)
		if err != nil {
			return nil, fmt.Errorf("seal for a worker's key: %w", err)
		}
		sealed.Keys = append(sealed.Keys, WrappedKey{For: key, Wrapped: wrapped})
	}
	return sealed, nil
}

// Open returns the value, whether or not it has ended. The error is ErrOtherKey or ErrWrongSeal.
func (b Binding) Open(sealed *SealedValue, keys []OpeningKey) (string, error) {
	for _, key := range keys {
		i := slices.IndexFunc(sealed.Keys, func(w WrappedKey) bool { return w.For == key.Public() })
		if i < 0 {
			continue
		}
		info := b.info(sealed.Ends)
		private, _ := hpke.NewDHKEMPrivateKey(key.private) // it takes any X25519 key
		valueKey, err := hpke.Open(private, hpke.HKDFSHA256(), hpke.AES256GCM(), info, sealed.Keys[i].Wrapped)
		if err != nil || len(valueKey) != valueKeyBytes {
			return "", ErrWrongSeal
		}
		aead, nonce := valueCipher(valueKey)
		value, err := aead.Open(nil, nonce, sealed.Ciphertext, info)
		if err != nil {
			return "", ErrWrongSeal
		}
		return string(value), nil
	}
	return "", ErrOtherKey
}

// valueCipher's nonce is zero, since each key encrypts one value.
func valueCipher(key []byte) (aead cipher.AEAD, nonce []byte) {
	block, _ := aes.NewCipher(key) // only a length can be wrong
	aead, _ = cipher.NewGCM(block)
	return aead, make([]byte, aead.NonceSize())
}
