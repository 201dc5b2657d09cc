// Package authority holds a fleet's root secrets, and issues its NATS accounts,
// its servers' certificate and its credentials files.
//
// Workers and operators share the fleet's account, which has the streams. Each
// tenant has accounts of its own, because subject permissions do not cover
// reply subjects and so cannot confine writes.
//
// A NATS user that the root secret issues is signed by its account's own key. It works on servers that
// have never heard of it, until the account names it as revoked. A user that an operator issues is signed by a key
// that is used once, and works while the account lists that key. So no operator holds a key that outlives its own.
package authority

import (
	"bytes"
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
	copy(root[secretSize-markSize:], markOf(root))
	return root
}

// markSize is how many bytes at the end of a root secret derive from the others. In the first release none did.
const markSize = 6

func markOf(root secret) []byte { return root[:secretSize-markSize].derive("mark")[:markSize] }

// HasSharedKey reports whether the first release made the fleet, and so gave one key to all workers. That key may have been revoked since.
func (a *Authority) HasSharedKey() bool { return !bytes.HasSuffix(a.secret, markOf(a.secret)) }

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

func (a *Authority) nats() natsSecret { return a.secret.derive("nats") }
