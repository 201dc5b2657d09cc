package authority

import (
	"cmp"
	"fmt"

	"github.com/nats-io/jwt/v2"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// MemberKey returns the key of a worker or an operator whose name has had so many keys before.
// It is the same each time, so a key whose record the fleet has lost can be added again, and then revoked.
func (a *Authority) MemberKey(role wire.Role, name string, earlier int) wire.PrivateKey {
	return a.derivedKey(fmt.Sprintf("%s/%s/%d", role, name, earlier))
}

// releasedKey returns the key that the first release gave an operator, or all workers.
func (a *Authority) releasedKey(role wire.Role, name string) wire.PrivateKey {
	if role == wire.RoleWorker {
		return a.derivedKey("worker")
	}
	return a.derivedKey("operator/" + name)
}

// ReleasedRecord returns the record that the first release gave an operator, or the workers' shared key.
func (a *Authority) ReleasedRecord(role wire.Role, name string) wire.KeyRecord {
	return wire.KeyRecord{Key: a.releasedKey(role, name).Public(), Role: role, Name: name, Version: 1}
}

// Issue makes the credentials of a worker or an operator. They can connect at once, to any server of the fleet.
// Those of a read-only operator work once their KeyRecord has been stored, and the readers' account pushed.
func (a *Authority) Issue(key wire.PrivateKey, record wire.KeyRecord, servers creds.Servers) (*creds.File, error) {
	if err := queue.CheckName(record.Name); err != nil {
		return nil, err
	}
	nats := a.nats()
	record.Key = key.Public()
	if record.Role == wire.RoleReader {
		user := nats.issuer(nil).listedUser(readersAccount, &record)
		return newFile(key, record, user, a.rootKey(), a.Root(), servers), nil
	}
	record = nats.describe(record)
	user := natsUser{nkey: nats.user(record.Key), signer: nats.fleet()}
	switch record.Role { //nolint:exhaustive // the others are refused
	case wire.RoleWorker:
		file := newFile(key, record, user, a.rootKey(), a.Root(), servers)
		file.FleetSecret, file.LaterSecrets = a.secret.derive("workers"), a.laterSecrets(record.SecretGeneration)
		return file, nil
	case wire.RoleOperator:
		grantor := nats.grantor(record.Key)
		record.NATSGrantor = grantor.public
		file := newFile(key, record, user, a.rootKey(), a.Root(), servers)
		file.AccountKeys = nats.accountKeys(grantor)
		return file, nil
	default:
		return nil, fmt.Errorf("the root secret issues no key for the role %q", record.Role)
	}
}

// IssueReleased is Issue for an operator or the shared key as the first release made them, on a fleet that HasSharedKey.
// Such an operator can tell the NATS users of that release's keys, which a restore onto new servers needs.
func (a *Authority) IssueReleased(role wire.Role, name string, servers creds.Servers) (*creds.File, error) {
	record := a.ReleasedRecord(role, name)
	file, err := a.Issue(a.releasedKey(role, name), record, servers)
	if err != nil {
		return nil, err
	}
	file.KeyRecord = record.Seal(a.rootKey())
	if role == wire.RoleOperator {
		file.AccountKeys, file.AccountsSecret = nil, a.nats()
	}
	return file, nil
}

// IssueAgent is Issuer.Issue for credentials that need no account to be pushed, and that are the same each time.
func (a *Authority) IssueAgent(operator *Issuer, key wire.PrivateKey, record wire.KeyRecord) (*creds.File, error) {
	if err := cmp.Or(queue.CheckName(record.Tenant), queue.CheckName(record.Name)); err != nil {
		return nil, err
	}
	record.Key, record.Role = key.Public(), wire.RoleAgent
	nats := a.nats()
	return operator.agentFile(key, nats.describe(record), natsUser{nkey: nats.user(record.Key), signer: nats.tenant(record.Tenant)}), nil
}

// Describe adds the NATS user to a record that the first release wrote.
func (a *Authority) Describe(record wire.KeyRecord) wire.KeyRecord { return a.nats().describe(record) }

// Seal signs the record of a worker's or an operator's key, with its NATS user.
func (a *Authority) Seal(record wire.KeyRecord) []byte {
	record = a.Describe(record)
	record.Issuer = nil
	return record.Seal(a.rootKey())
}

// A natsUser is a key's identity in NATS.
type natsUser struct {
	nkey
	signer nkey
	// account is empty if signer is the account's own key.
	account string
}

func newFile(key wire.PrivateKey, record wire.KeyRecord, user natsUser, issuer wire.PrivateKey, root wire.PublicKey, servers creds.Servers) *creds.File {
	record.Key, record.Version = key.Public(), cmp.Or(record.Version, 1)
	claims := jwt.NewUserClaims(user.public)
	claims.Name, claims.IssuerAccount = record.Name, user.account
	if record.Expires != 0 { // workers of the first release know no expiry
		claims.Expires = record.Expires.Time().Unix()
	}
	if record.Role == wire.RoleAgent {
		claims.Pub.Allow, claims.Sub.Allow = queue.AgentPermissions(record.Tenant, record.Name)
	}
	if record.Role == wire.RoleReader {
		claims.Pub.Allow, claims.Sub.Allow = queue.ReaderPermissions(record.Name)
	}
	if record.Role == wire.RoleWorker {
		claims.Pub.Deny, claims.Sub.Deny = queue.OperatorsOnly(), queue.OperatorsOnly()
	}
	return &creds.File{
		Format: creds.Format, Role: record.Role, Servers: servers,
		NATSJWT: must(claims.Encode(user.signer)), NATSSeed: user.seed(),
		SigningSeed: key.Seed(), KeyRecord: record.Seal(issuer), RootKey: root[:],
	}
}
