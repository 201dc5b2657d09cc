package authority

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Accounts derives a fleet's NATS identities.
type Accounts struct{ secret secret }

// An Account is a NATS account's public key and its JWT.
type Account struct{ Key, JWT string }

// MaxRevocations is how many revoked keys fit in a tenant's account. NATS reads no JWT of over 1 MiB.
const MaxRevocations = 11_050

// An nkey is a NATS identity.
type nkey struct {
	nkeys.KeyPair
	public string
}

func (a *Accounts) nkey(prefix nkeys.PrefixByte, purpose string) nkey {
	pair := must(nkeys.FromRawSeed(prefix, a.secret.derive(purpose)))
	return nkey{pair, must(pair.PublicKey())}
}

func (a *Accounts) operator() nkey          { return a.nkey(nkeys.PrefixByteOperator, "operator") }
func (a *Accounts) system() nkey            { return a.nkey(nkeys.PrefixByteAccount, "system") }
func (a *Accounts) fleet() nkey             { return a.nkey(nkeys.PrefixByteAccount, "fleet") }
func (a *Accounts) tenant(name string) nkey { return a.nkey(nkeys.PrefixByteAccount, "tenant/"+name) }

func (a *Accounts) user(key wire.PublicKey) nkey {
	return a.nkey(nkeys.PrefixByteUser, "user/"+key.String())
}

// OperatorJWT returns what a NATS server must trust.
func (a *Accounts) OperatorJWT() string {
	operator := a.operator()
	claims := jwt.NewOperatorClaims(operator.public)
	claims.Name, claims.SystemAccount = "sandyard", a.system().public
	return must(claims.Encode(operator))
}

// RoutePassword returns what the fleet's NATS servers show to each other.
func (a *Accounts) RoutePassword() string { return hex.EncodeToString(a.secret.derive("routes")) }

// BackupMAC returns what shows that an operator of this fleet wrote a back-up's manifest.
func (a *Accounts) BackupMAC(manifest []byte) string {
	mac := hmac.New(sha256.New, a.secret.derive("backups"))
	mac.Write(manifest)
	return hex.EncodeToString(mac.Sum(nil))
}

// Own returns the system account and the fleet's. Neither changes when a tenant is added.
func (a *Accounts) Own() []Account {
	system, fleet := jwt.NewAccountClaims(a.system().public), jwt.NewAccountClaims(a.fleet().public)
	system.Name, fleet.Name = "system", "fleet"
	fleet.Limits.JetStreamLimits = jwt.JetStreamLimits{
		MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit, MaxAckPending: jwt.NoLimit,
	}
	export(fleet, queue.Shares("*"))
	export(system, queue.SystemShares())
	grant(a.system(), fleet, queue.SystemShares())
	return []Account{a.sign(system), a.sign(fleet)}
}

// Tenant returns a tenant's account, which shuts out the users of the revoked keys.
func (a *Accounts) Tenant(name string, revoked ...wire.PublicKey) (Account, error) {
	if err := queue.CheckName(name); err != nil {
		return Account{}, err
	}
	claims := jwt.NewAccountClaims(a.tenant(name).public)
	claims.Name = "tenant " + name
	grant(a.fleet(), claims, queue.Shares(name))
	for _, key := range revoked {
		// It covers a user issued before this time, on whoever's clock.
		claims.RevokeAt(a.user(key).public, time.Now().Add(24*time.Hour))
	}
	return a.sign(claims), nil
}

func (a *Accounts) sign(claims *jwt.AccountClaims) Account {
	return Account{Key: claims.Subject, JWT: must(claims.Encode(a.operator()))}
}

func export(from *jwt.AccountClaims, shares []queue.Share) {
	for _, share := range shares {
		e := &jwt.Export{Subject: jwt.Subject(share.Subject), Type: exportType(share), TokenReq: true}
		if share.ManyReplies {
			e.ResponseType = jwt.ResponseTypeStream
		}
		from.Exports.Add(e)
	}
}

func grant(from nkey, to *jwt.AccountClaims, shares []queue.Share) {
	for _, share := range shares {
		activation := jwt.NewActivationClaims(to.Subject)
		activation.ImportSubject, activation.ImportType = jwt.Subject(share.Subject), exportType(share)
		to.Imports.Add(&jwt.Import{
			Account: from.public, Subject: activation.ImportSubject, LocalSubject: jwt.RenamingSubject(share.As),
			Type: activation.ImportType, Token: must(activation.Encode(from)),
		})
	}
}

func exportType(share queue.Share) jwt.ExportType {
	if share.Service {
		return jwt.Service
	}
	return jwt.Stream
}
