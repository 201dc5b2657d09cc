// Package authority holds a fleet's root secrets, and issues its NATS accounts,
// its servers' certificate and its credentials files.
//
// Workers and operators share the fleet's account, which has the streams. Each
// tenant has an account of its own, because subject permissions do not cover
// reply subjects and so cannot confine writes.
package authority

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const secretSize = 32

// A secret is what keys derive from, each for its purpose.
type secret []byte

func (s secret) derive(purpose string) []byte {
	return must(hkdf.Key(sha256.New, s, nil, "sandyard/authority/1/"+purpose, secretSize))
}

// An Authority derives all of a fleet's long-lived keys from its root secret.
type Authority struct{ secret secret }

// NewSecret makes the root secret of a new fleet.
func NewSecret() []byte {
	root := make([]byte, secretSize)
	rand.Read(root)
	return root
}

// New returns the authority of the fleet with this root secret.
func New(root []byte) (*Authority, error) {
	if len(root) != secretSize {
		return nil, fmt.Errorf("a fleet's root secret has %d bytes, not %d", secretSize, len(root))
	}
	return &Authority{secret: root}, nil
}

// must is for steps that fail only on a wrong constant.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (a *Authority) rootKey() wire.PrivateKey { return must(wire.KeyFromSeed(a.secret.derive("root"))) }

// Root returns the key that the fleet's members pin.
func (a *Authority) Root() wire.PublicKey { return a.rootKey().Public() }

func (a *Authority) derivedKey(name string) wire.PrivateKey {
	return must(wire.KeyFromSeed(a.secret.derive("key/" + name)))
}

// Accounts returns the NATS half of the authority, which operators hold too.
func (a *Authority) Accounts() *Accounts { return &Accounts{secret: a.secret.derive("nats")} }
