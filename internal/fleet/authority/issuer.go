package authority

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Issuer is an operator, as far as agents' keys and NATS accounts go.
type Issuer struct {
	operator        *creds.Credentials
	keys            *creds.AccountKeys
	signer, grantor nkey
	// secret is nil unless the operator's file is of the first release's form.
	secret natsSecret
}

// NewIssuer takes an operator's credentials.
func NewIssuer(operator *creds.Credentials) (*Issuer, error) {
	if len(operator.AccountsSecret) == secretSize {
		return natsSecret(operator.AccountsSecret).issuer(operator), nil
	}
	damaged := errors.New("the credentials lack an operator's account_keys, or those are damaged")
	keys := operator.AccountKeys
	if keys == nil || len(keys.BackupKey) != secretSize || !nkeys.IsValidPublicAccountKey(keys.System) || !nkeys.IsValidPublicAccountKey(keys.Fleet) {
		return nil, damaged
	}
	signer, err1 := nkeys.FromSeed([]byte(keys.SignerSeed))
	grantor, err2 := nkeys.FromSeed([]byte(keys.GrantorSeed))
	if err1 != nil || err2 != nil || nkeys.CompatibleKeyPair(signer, nkeys.PrefixByteOperator) != nil || nkeys.CompatibleKeyPair(grantor, nkeys.PrefixByteAccount) != nil {
		return nil, damaged
	}
	return &Issuer{operator: operator, keys: keys, signer: nkeyOf(signer), grantor: nkeyOf(grantor)}, nil
}

func (s natsSecret) issuer(operator *creds.Credentials) *Issuer {
	return &Issuer{operator: operator, keys: s.accountKeys(s.fleet()), signer: s.operator(), grantor: s.fleet(), secret: s}
}

// Issue makes an agent's credentials. They work once their KeyRecord has been stored, and the tenant's accounts pushed.
func (i *Issuer) Issue(key wire.PrivateKey, record wire.KeyRecord) (*creds.File, error) {
	if err := cmp.Or(queue.CheckName(record.Tenant), queue.CheckName(record.Name)); err != nil {
		return nil, err
	}
	record.Role = wire.RoleAgent
	user := i.listedUser("tenant "+record.Tenant, &record)
	return i.agentFile(key, record, user), nil
}

func (i *Issuer) agentFile(key wire.PrivateKey, record wire.KeyRecord, user natsUser) *creds.File {
	record.Issuer = i.operator.Signer.Record
	return newFile(key, record, user, i.operator.Signer.Key, i.operator.Trust.Root(), i.operator.Servers)
}

// listedUser makes a user of a listing account, whose signer is used once. It names that in the record.
func (i *Issuer) listedUser(account string, record *wire.KeyRecord) natsUser {
	user := natsUser{nkey: nkeyOf(must(nkeys.CreateUser())), signer: nkeyOf(must(nkeys.CreateAccount())), account: i.listingKey(account)}
	record.NATSIssuer, record.NATSUser, record.NATSAccount = user.signer.public, "", ""
	return user
}

// Describe adds the NATS user to a record that the first release wrote, if this operator can tell which it is.
func (i *Issuer) Describe(record wire.KeyRecord) wire.KeyRecord { return i.secret.describe(record) }

// Revoke returns the sealed record that ends an agent's key.
func (i *Issuer) Revoke(record wire.KeyRecord) []byte {
	record.Revoked, record.Version = true, record.Version+1
	return i.Seal(record)
}

// Seal signs an agent's record as this operator, with its NATS user.
func (i *Issuer) Seal(record wire.KeyRecord) []byte {
	record = i.Describe(record)
	record.Issuer = i.operator.Signer.Record
	return record.Seal(i.operator.Signer.Key)
}

// BackupMAC returns what shows that an operator of this fleet wrote a back-up's manifest.
func (i *Issuer) BackupMAC(manifest []byte) string {
	mac := hmac.New(sha256.New, i.keys.BackupKey)
	mac.Write(manifest)
	return hex.EncodeToString(mac.Sum(nil))
}
