package authority

import (
	"encoding/hex"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A natsSecret is what a fleet's NATS identities derive from. Its holder can make a user of any
// account, for ever. Beside the root secret, only the operators of the first release have it.
type natsSecret secret

// An nkey is a NATS identity.
type nkey struct {
	nkeys.KeyPair
	public string
}

func nkeyOf(pair nkeys.KeyPair) nkey { return nkey{pair, must(pair.PublicKey())} }

func (k nkey) seed() string { return string(must(k.Seed())) }

func (s natsSecret) nkey(prefix nkeys.PrefixByte, purpose string) nkey {
	return nkeyOf(must(nkeys.FromRawSeed(prefix, secret(s).derive(purpose))))
}

func (s natsSecret) operator() nkey          { return s.nkey(nkeys.PrefixByteOperator, "operator") }
func (s natsSecret) system() nkey            { return s.nkey(nkeys.PrefixByteAccount, "system") }
func (s natsSecret) fleet() nkey             { return s.nkey(nkeys.PrefixByteAccount, "fleet") }
func (s natsSecret) tenant(name string) nkey { return s.nkey(nkeys.PrefixByteAccount, "tenant/"+name) }

func (s natsSecret) user(key wire.PublicKey) nkey {
	return s.nkey(nkeys.PrefixByteUser, "user/"+key.String())
}

func (s natsSecret) grantor(operator wire.PublicKey) nkey {
	return s.nkey(nkeys.PrefixByteAccount, "grantor/"+operator.String())
}

// accountKeys returns what an operator needs to sign accounts.
func (s natsSecret) accountKeys(grantor nkey) *creds.AccountKeys {
	system := s.system()
	keys := &creds.AccountKeys{
		SignerSeed: s.operator().seed(), GrantorSeed: grantor.seed(), System: system.public, Fleet: s.fleet().public,
		SystemGrants: map[string]string{}, BackupKey: secret(s).derive("backups"),
	}
	for _, share := range queue.SystemShares() {
		keys.SystemGrants[share.Subject] = activation(system.public, system, keys.Fleet, share)
	}
	return keys
}

// describe names a key's NATS user in its record, unless a listed key signed that user.
func (s natsSecret) describe(r wire.KeyRecord) wire.KeyRecord {
	if s == nil || r.NamesNATSUser() {
		return r
	}
	r.NATSUser = s.user(r.Key).public
	if r.Role == wire.RoleAgent {
		r.NATSAccount = s.tenant(r.Tenant).public
	}
	return r
}

// A Preload is what a NATS server of the fleet starts with.
type Preload struct {
	// Operator is the JWT that it must trust.
	Operator string
	// RoutePassword is what the servers show to each other.
	RoutePassword string
	Accounts      []Account
}

func (s natsSecret) preload() Preload {
	operator := s.operator()
	claims := jwt.NewOperatorClaims(operator.public)
	claims.Name, claims.SystemAccount = "sandyard", s.system().public
	return Preload{Operator: must(claims.Encode(operator)), RoutePassword: hex.EncodeToString(secret(s).derive("routes"))}
}
