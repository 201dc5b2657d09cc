package authority

import (
	"github.com/nats-io/jwt/v2"

	"github.com/sandyard-project/sandyard/internal/queue"
)

// An Account is a NATS account's public key and its JWT.
type Account struct{ Key, JWT string }

// OperatorJWT returns what a NATS server must trust.
func (a *Authority) OperatorJWT() (string, error) {
	operator := a.operator()
	claims := jwt.NewOperatorClaims(operator.public)
	claims.Name, claims.SystemAccount = "sandyard", a.systemAccount().public
	return claims.Encode(operator)
}

// Accounts returns the system account, the fleet's, and one for each tenant.
func (a *Authority) Accounts(tenants ...string) ([]Account, error) {
	system := jwt.NewAccountClaims(a.systemAccount().public)
	system.Name = "system"
	all := []*jwt.AccountClaims{system, a.fleetClaims()}
	for _, tenant := range tenants {
		claims, err := a.tenantClaims(tenant)
		if err != nil {
			return nil, err
		}
		all = append(all, claims)
	}
	accounts := make([]Account, len(all))
	operator := a.operator()
	for i, claims := range all {
		token, err := claims.Encode(operator)
		if err != nil {
			return nil, err
		}
		accounts[i] = Account{Key: claims.Subject, JWT: token}
	}
	return accounts, nil
}

// fleetClaims does not change when a tenant is added: each import has its own token.
func (a *Authority) fleetClaims() *jwt.AccountClaims {
	claims := jwt.NewAccountClaims(a.fleetAccount().public)
	claims.Name = "fleet"
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{
		MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit, MaxAckPending: jwt.NoLimit,
	}
	for _, share := range queue.Shares("*") {
		claims.Exports.Add(&jwt.Export{Subject: jwt.Subject(share.Subject), Type: exportType(share), TokenReq: true})
	}
	return claims
}

func (a *Authority) tenantClaims(tenant string) (*jwt.AccountClaims, error) {
	if err := queue.CheckName(tenant); err != nil {
		return nil, err
	}
	fleet := a.fleetAccount()
	claims := jwt.NewAccountClaims(a.tenantAccount(tenant).public)
	claims.Name = "tenant " + tenant
	for _, share := range queue.Shares(tenant) {
		activation := jwt.NewActivationClaims(claims.Subject)
		activation.ImportSubject, activation.ImportType = jwt.Subject(share.Subject), exportType(share)
		token, err := activation.Encode(fleet)
		if err != nil {
			return nil, err
		}
		claims.Imports.Add(&jwt.Import{Account: fleet.public, Subject: activation.ImportSubject, Type: activation.ImportType, Token: token})
	}
	return claims, nil
}

func exportType(share queue.Share) jwt.ExportType {
	if share.Service {
		return jwt.Service
	}
	return jwt.Stream
}
