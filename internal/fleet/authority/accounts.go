package authority

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Account is a NATS account's public key and its JWT.
type Account struct{ Key, JWT string }

// The limits of an account. NATS reads no JWT of over 1 MiB.
const (
	// MaxKeys is how many live keys the operators may give one tenant. It is also how many
	// workers' and operators' keys a fleet may ever have, so that all of their revocations fit.
	MaxKeys = 10_000
	// MaxRevocations is how many of a tenant's keys can be shut out that the root secret or the first release issued.
	MaxRevocations = 11_050
)

// The errors that come with accounts which are to be pushed all the same.
var (
	ErrAccountFull = fmt.Errorf("the tenant's NATS account holds only its first %d revocations", MaxRevocations)
	ErrUnknownUser = errors.New("the first release wrote the record of a revoked key, and left out its NATS user; `yardctl operators add` fills that in")
)

// Own returns the system account and the fleet's, for these workers and operators. Neither changes when a tenant is added.
func (i *Issuer) Own(members []*wire.KeyRecord) (system, fleet Account, err error) {
	systemClaims, claims := jwt.NewAccountClaims(i.keys.System), jwt.NewAccountClaims(i.keys.Fleet)
	systemClaims.Name, claims.Name = "system", "fleet"
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{
		MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit, MaxAckPending: jwt.NoLimit,
	}
	export(claims, queue.Shares("*"))
	export(claims, queue.ReaderShares())
	export(systemClaims, queue.SystemShares())
	for _, share := range queue.SystemShares() {
		claims.Imports.Add(importOf(i.keys.System, share, i.keys.SystemGrants[share.Subject]))
	}
	for _, member := range members {
		switch r := i.Describe(*member); {
		case r.Role != wire.RoleWorker && r.Role != wire.RoleOperator:
		case r.MayConnect() && r.Role == wire.RoleOperator:
			admit(claims, r.NATSGrantor)
		case !r.MayConnect() && !shutOut(claims, r.NATSUser):
			err = ErrUnknownUser
		}
	}
	return i.sign(systemClaims), i.sign(claims), err
}

// Tenant returns a tenant's accounts, for its agents' keys in the order of their last change.
// The first lists the keys that operators have issued. Any other has those of the root secret and of the first release.
func (i *Issuer) Tenant(name string, agents []*wire.KeyRecord) (accounts []Account, err error) {
	if err := queue.CheckName(name); err != nil {
		return nil, err
	}
	listing := i.listing("tenant "+name, agents)
	i.grant(listing, queue.Shares(name))
	accounts = []Account{i.sign(listing)}

	derived, inUse := map[string]*jwt.AccountClaims{}, map[string]bool{}
	if i.secret != nil { // the first release's yardctl may add a key to it
		key := i.secret.tenant(name).public
		derived[key], inUse[key] = jwt.NewAccountClaims(key), true
	}
	for _, agent := range agents {
		r := i.Describe(*agent)
		if !r.NamesNATSUser() && !r.MayConnect() {
			return accounts, ErrUnknownUser // an account without it would let that key in again
		}
		if !nkeys.IsValidPublicAccountKey(r.NATSAccount) || slices.Contains([]string{i.keys.System, i.keys.Fleet, listing.Subject}, r.NATSAccount) {
			continue
		}
		if derived[r.NATSAccount] == nil {
			derived[r.NATSAccount] = jwt.NewAccountClaims(r.NATSAccount)
		}
		switch claims := derived[r.NATSAccount]; {
		case r.MayConnect():
			inUse[r.NATSAccount] = true
		case len(claims.Revocations) < MaxRevocations:
			shutOut(claims, r.NATSUser)
		default:
			err = ErrAccountFull
		}
	}
	for _, key := range slices.Sorted(maps.Keys(derived)) {
		derived[key].Name = "tenant " + name
		if inUse[key] { // a stolen operator may have named an account of its own
			i.grant(derived[key], queue.Shares(name))
		}
		accounts = append(accounts, i.sign(derived[key]))
	}
	return accounts, err
}

// readersAccount names the account of the read-only operators. That of a tenant has two words.
const readersAccount = "readers"

// Readers returns the account that admits the read-only operators among these members.
func (i *Issuer) Readers(members []*wire.KeyRecord) Account {
	claims := i.listing(readersAccount, slices.DeleteFunc(slices.Clone(members), func(r *wire.KeyRecord) bool { return r.Role != wire.RoleReader }))
	i.grant(claims, queue.ReaderShares())
	return i.sign(claims)
}

// listing returns an account that admits the users of those keys that may connect, and no other.
func (i *Issuer) listing(name string, keys []*wire.KeyRecord) *jwt.AccountClaims {
	claims := jwt.NewAccountClaims(i.listingKey(name))
	claims.Name = name
	for _, r := range keys {
		if r.MayConnect() {
			admit(claims, r.NATSIssuer)
		}
	}
	return claims
}

// listingKey is a hash, so that every operator knows it and nobody can sign with it.
func (i *Issuer) listingKey(name string) string {
	sum := sha256.Sum256([]byte("sandyard/account/1/" + i.keys.Fleet + "/" + name))
	return string(must(nkeys.Encode(nkeys.PrefixByteAccount, sum[:])))
}

// admit skips what is no key, for which the servers would refuse the whole account.
func admit(claims *jwt.AccountClaims, signer string) {
	if nkeys.IsValidPublicAccountKey(signer) {
		claims.SigningKeys.Add(signer)
	}
}

func shutOut(claims *jwt.AccountClaims, user string) bool {
	valid := nkeys.IsValidPublicUserKey(user)
	if valid { // whenever the user was issued: `yardctl init --root-secret` issues it again
		claims.RevokeAt(user, time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC))
	}
	return valid
}

func (i *Issuer) sign(claims *jwt.AccountClaims) Account {
	return Account{Key: claims.Subject, JWT: must(claims.Encode(i.signer))}
}

// backdate makes an account older than any that is pushed. A server that starts takes a preloaded
// account in place of an older one, which would undo what operators have done since.
func (i *Issuer) backdate(a Account) Account {
	claims := must(jwt.DecodeAccountClaims(a.JWT))
	claims.IssuedAt /= 2 // of two preloaded accounts the later still wins
	header, _, _ := strings.Cut(a.JWT, ".")
	text := header + "." + base64.RawURLEncoding.EncodeToString(must(json.Marshal(claims)))
	a.JWT = text + "." + base64.RawURLEncoding.EncodeToString(must(i.signer.Sign([]byte(text))))
	return a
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

// grant has an account import from the fleet's, for as long as that lists this operator's grantor.
func (i *Issuer) grant(to *jwt.AccountClaims, shares []queue.Share) {
	for _, share := range shares {
		to.Imports.Add(importOf(i.keys.Fleet, share, activation(i.keys.Fleet, i.grantor, to.Subject, share)))
	}
}

func activation(from string, signer nkey, to string, share queue.Share) string {
	claims := jwt.NewActivationClaims(to)
	claims.ImportSubject, claims.ImportType = jwt.Subject(share.Subject), exportType(share)
	if signer.public != from {
		claims.IssuerAccount = from
	}
	return must(claims.Encode(signer))
}

func importOf(from string, share queue.Share, token string) *jwt.Import {
	return &jwt.Import{Account: from, Subject: jwt.Subject(share.Subject), LocalSubject: jwt.RenamingSubject(share.As), Type: exportType(share), Token: token}
}

func exportType(share queue.Share) jwt.ExportType {
	if share.Service {
		return jwt.Service
	}
	return jwt.Stream
}
