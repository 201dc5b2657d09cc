package authority

import (
	"cmp"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/internal/creds"
	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Issue makes the credentials of key, as the record describes it. An agent's
// work only once their KeyRecord has been stored with queue.Conn.PutKey.
func (a *Authority) Issue(key wire.PrivateKey, record wire.KeyRecord, urls ...string) (*creds.File, error) {
	if err := queue.CheckName(record.Name); err != nil {
		return nil, err
	}
	user := a.nkey(nkeys.PrefixByteUser, "user/"+key.Public().String())
	claims := jwt.NewUserClaims(user.public)
	claims.Name = record.Name
	record.Key, record.Version = key.Public(), cmp.Or(record.Version, 1)

	account, issuer := a.fleetAccount(), a.rootKey()
	if record.Role == wire.RoleAgent {
		if err := queue.CheckName(record.Tenant); err != nil {
			return nil, err
		}
		account, issuer = a.tenantAccount(record.Tenant), a.DerivedKey("operator")
		operator := wire.KeyRecord{Key: issuer.Public(), Role: wire.RoleOperator, Name: "operator", Version: 1}
		record.Issuer = operator.Seal(a.rootKey())
		claims.Pub.Allow, claims.Sub.Allow = queue.AgentPermissions(record.Tenant, record.Name)
	}
	token, err := claims.Encode(account)
	if err != nil {
		return nil, err
	}
	root := a.rootKey().Public()
	file := &creds.File{
		Format: creds.Format, Role: record.Role, URLs: urls,
		NATSJWT: token, NATSSeed: string(must(user.Seed())),
		SigningSeed: key.Seed(), KeyRecord: record.Seal(issuer), RootKey: root[:],
	}
	if record.Role == wire.RoleWorker {
		file.FleetSecret = a.seed("workers")
	}
	return file, nil
}
