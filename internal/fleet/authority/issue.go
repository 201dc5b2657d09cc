package authority

import (
	"cmp"
	"errors"

	"github.com/nats-io/jwt/v2"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Issue makes the credentials of a worker or an operator.
func (a *Authority) Issue(key wire.PrivateKey, record wire.KeyRecord, servers creds.Servers) (*creds.File, error) {
	accounts := a.Accounts()
	file, err := accounts.issue(key, record, a.rootKey(), a.Root(), servers)
	if err != nil {
		return nil, err
	}
	switch record.Role {
	case wire.RoleWorker:
		file.FleetSecret = a.secret.derive("workers")
	case wire.RoleOperator:
		file.AccountsSecret = accounts.secret
	case wire.RoleAgent:
		return nil, errors.New("an operator issues an agent's key")
	}
	return file, nil
}

// An Issuer is an operator, as far as agents' keys and tenants' accounts go.
type Issuer struct {
	*Accounts
	operator *creds.Credentials
}

// NewIssuer takes an operator's credentials.
func NewIssuer(operator *creds.Credentials) (*Issuer, error) {
	if len(operator.AccountsSecret) != secretSize {
		return nil, errors.New("the credentials lack an operator's accounts_secret")
	}
	return &Issuer{Accounts: &Accounts{secret: operator.AccountsSecret}, operator: operator}, nil
}

// Issue makes an agent's credentials. They work once their KeyRecord has been stored with queue.Directory.PutKey.
func (i *Issuer) Issue(key wire.PrivateKey, record wire.KeyRecord) (*creds.File, error) {
	if err := queue.CheckName(record.Tenant); err != nil {
		return nil, err
	}
	record.Role, record.Issuer = wire.RoleAgent, i.operator.Signer.Record
	return i.issue(key, record, i.operator.Signer.Key, i.operator.Trust.Root(), i.operator.Servers)
}

// Revoke returns the sealed record that ends an agent's key.
func (i *Issuer) Revoke(record wire.KeyRecord) []byte {
	record.Revoked, record.Version, record.Issuer = true, record.Version+1, i.operator.Signer.Record
	return record.Seal(i.operator.Signer.Key)
}

func (a *Accounts) issue(key wire.PrivateKey, record wire.KeyRecord, issuer wire.PrivateKey, root wire.PublicKey, servers creds.Servers) (*creds.File, error) {
	if err := queue.CheckName(record.Name); err != nil {
		return nil, err
	}
	record.Key, record.Version = key.Public(), cmp.Or(record.Version, 1)
	user, account := a.user(record.Key), a.fleet()
	claims := jwt.NewUserClaims(user.public)
	claims.Name = record.Name
	if record.Role == wire.RoleAgent {
		account = a.tenant(record.Tenant)
		claims.Pub.Allow, claims.Sub.Allow = queue.AgentPermissions(record.Tenant, record.Name)
	}
	return &creds.File{
		Format: creds.Format, Role: record.Role, Servers: servers,
		NATSJWT: must(claims.Encode(account)), NATSSeed: string(must(user.Seed())),
		SigningSeed: key.Seed(), KeyRecord: record.Seal(issuer), RootKey: root[:],
	}, nil
}
