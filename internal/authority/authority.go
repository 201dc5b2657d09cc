// Package authority holds a fleet's root secrets, and issues its NATS accounts
// and credentials files.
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

	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const secretSize = 32

// An Authority derives all of a fleet's long-lived keys from one secret.
type Authority struct{ secret []byte }

// NewSecret makes the secret of a new fleet.
func NewSecret() []byte {
	secret := make([]byte, secretSize)
	rand.Read(secret)
	return secret
}

// New returns the authority of the fleet with this secret.
func New(secret []byte) (*Authority, error) {
	if len(secret) != secretSize {
		return nil, fmt.Errorf("a fleet's secret has %d bytes, not %d", secretSize, len(secret))
	}
	return &Authority{secret: secret}, nil
}

// must is for steps that fail only on a wrong constant.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (a *Authority) seed(purpose string) []byte {
	return must(hkdf.Key(sha256.New, a.secret, nil, "sandyard/authority/1/"+purpose, secretSize))
}

func (a *Authority) rootKey() wire.PrivateKey { return must(wire.KeyFromSeed(a.seed("root"))) }

// DerivedKey returns the same signing key each time that it is given the same name.
func (a *Authority) DerivedKey(name string) wire.PrivateKey {
	return must(wire.KeyFromSeed(a.seed("key/" + name)))
}

// An nkey is a NATS identity.
type nkey struct {
	nkeys.KeyPair
	public string
}

func (a *Authority) nkey(prefix nkeys.PrefixByte, purpose string) nkey {
	pair := must(nkeys.FromRawSeed(prefix, a.seed("nats/"+purpose)))
	return nkey{pair, must(pair.PublicKey())}
}

func (a *Authority) operator() nkey      { return a.nkey(nkeys.PrefixByteOperator, "operator") }
func (a *Authority) systemAccount() nkey { return a.nkey(nkeys.PrefixByteAccount, "system") }
func (a *Authority) fleetAccount() nkey  { return a.nkey(nkeys.PrefixByteAccount, "fleet") }

func (a *Authority) tenantAccount(tenant string) nkey {
	return a.nkey(nkeys.PrefixByteAccount, "tenant/"+tenant)
}
