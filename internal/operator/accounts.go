package operator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const pushesAtOnce = 16

// An accountSet picks NATS accounts. Pushing one can lose replies that are under way in it, so a command pushes only what it changes.
type accountSet struct {
	fleet, system bool
	tenants       []string
}

// incomplete reports whether the accounts were pushed, but cannot shut out some revoked key.
func incomplete(err error) bool {
	return errors.Is(err, authority.ErrAccountFull) || errors.Is(err, authority.ErrUnknownUser)
}

// unlessIncomplete is for a caller who has revoked nothing.
func unlessIncomplete(err error) error {
	if incomplete(err) {
		return nil
	}
	return err
}

// accounts keeps the NATS accounts in step with the records of keys.
type accounts struct{ fleet *Fleet }

// pushTenant is for a caller who has revoked nothing.
func (a accounts) pushTenant(ctx context.Context, tenant string) error {
	return unlessIncomplete(a.push(ctx, accountSet{tenants: []string{tenant}}))
}

// mend pushes a tenant's accounts, or all for queue.FleetAccount.
func (a accounts) mend(ctx context.Context, tenant string) error {
	if tenant == queue.FleetAccount {
		return a.pushAll(ctx)
	}
	return a.pushTenant(ctx, tenant)
}

// pushFleet pushes the account of the workers and the operators, and that of the read-only operators.
func (a accounts) pushFleet(ctx context.Context, justRevoked ...*wire.KeyRecord) error {
	before, err := a.fleet.conn.Directory().Grantors(ctx)
	if err != nil {
		return err
	}
	lacking := a.push(ctx, accountSet{fleet: true}, justRevoked...)
	if unlessIncomplete(lacking) != nil {
		return lacking
	}
	after, err := a.fleet.conn.Directory().Grantors(ctx)
	if err == nil && slices.ContainsFunc(before, func(grantor string) bool { return !slices.Contains(after, grantor) }) {
		err = a.pushAll(ctx, justRevoked...) // an operator's record is lost, and with it the tenants' imports that it granted
	}
	return cmp.Or(err, lacking)
}

// pushAll pushes every account that the stored records name. Revoking an operator needs that: it may have changed
// any account, and its grants to tenants end with it. A tenant's account that is incomplete is no error.
func (a accounts) pushAll(ctx context.Context, justRevoked ...*wire.KeyRecord) error {
	tenants, err1 := a.fleet.Tenants().List(ctx)
	keys, err2 := a.fleet.Keys().List(ctx, Whose{})
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	names := map[string]bool{}
	for _, t := range tenants {
		names[t.Name] = true
	}
	for _, key := range keys { // a tenant that has been removed still has its revocations
		names[key.Tenant] = true
	}
	maps.DeleteFunc(names, func(name string, _ bool) bool { return queue.CheckName(name) != nil })
	all := accountSet{tenants: slices.Collect(maps.Keys(names))}

	// The tenants get this operator's grants before those of another end.
	if err := unlessIncomplete(a.push(ctx, all, justRevoked...)); err != nil {
		return err
	}
	if len(justRevoked) == 0 {
		return unlessIncomplete(a.push(ctx, accountSet{fleet: true}))
	}
	if err := a.push(ctx, accountSet{fleet: true, system: true}, justRevoked...); err != nil {
		return err
	}
	all.fleet = true // until now the revoked key could push too
	return unlessIncomplete(a.push(ctx, all, justRevoked...))
}

// push builds accounts from the stored records, and gives them to the servers. A push replaces the last one whole, and
// another operator's may have known more, so it is repeated until no record has changed meanwhile.
// The records in justRevoked hold whatever is stored, since their keys can still write.
func (a accounts) push(ctx context.Context, set accountSet, justRevoked ...*wire.KeyRecord) error {
	if len(set.tenants) > 0 && a.fleet.identity.Record.NATSGrantor != "" {
		grantors, err := a.fleet.conn.Directory().Grantors(ctx)
		if err == nil && !slices.Contains(grantors, a.fleet.identity.Record.NATSGrantor) {
			err = unlessIncomplete(a.pushFleet(ctx, justRevoked...))
		}
		if err != nil {
			return err
		}
	}
	// The fleet's account imports a call that the first release's system account does not export.
	set.system = set.system || set.fleet && a.fleet.conn.Servers().LackHealth(ctx)
	var pushed []*wire.KeyRecord
	var lacking error
	for first := true; ; first = false {
		records, err := a.recordsOf(ctx, set, justRevoked)
		if err != nil {
			return err
		}
		if !first && slices.EqualFunc(records, pushed, sameAccess) {
			break
		}
		awaitNextSecond()
		var accounts []authority.Account
		if accounts, lacking = a.build(set, records); unlessIncomplete(lacking) != nil {
			return lacking
		}
		pushes := pool.New().WithMaxGoroutines(pushesAtOnce).WithErrors().WithFirstError()
		for _, account := range accounts {
			pushes.Go(func() error { return a.fleet.conn.Servers().PushAccount(ctx, account.JWT) })
		}
		if err := pushes.Wait(); err != nil {
			return err
		}
		if set.fleet { // after the account that it imports from
			if err := a.fleet.conn.Servers().PushAccount(ctx, a.fleet.issuer.Readers(records).JWT); err != nil {
				return err
			}
		}
		pushed = records
	}
	if set.fleet {
		return cmp.Or(a.fleet.conn.Directory().PutGrantors(ctx, grantorsOf(pushed)), lacking)
	}
	return lacking
}

// awaitNextSecond parts two versions of an account. The servers keep the later, to the second.
func awaitNextSecond() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }

func grantorsOf(records []*wire.KeyRecord) (grantors []string) {
	for _, r := range records {
		if r.Role == wire.RoleOperator && r.MayConnect() {
			grantors = append(grantors, r.NATSGrantor)
		}
	}
	return grantors
}

func sameAccess(a, b *wire.KeyRecord) bool {
	return a.Key == b.Key && a.MayConnect() == b.MayConnect() && a.NATSUser == b.NATSUser
}

// recordsOf returns those that a set of accounts is built from, in the order of their last change.
func (a accounts) recordsOf(ctx context.Context, set accountSet, justRevoked []*wire.KeyRecord) ([]*wire.KeyRecord, error) {
	var members, agents []queue.Key
	var err1, err2 error
	if set.fleet {
		members, err1 = a.fleet.conn.Directory().Members(ctx)
		if !slices.ContainsFunc(members, func(k queue.Key) bool { return k.Key == a.fleet.identity.Record.Key }) {
			members = append(members, queue.Key{KeyRecord: a.fleet.identity.Record}) // a back-up may be older than this key
		}
	}
	if len(set.tenants) > 0 {
		agents, err2 = a.fleet.conn.Directory().Keys(ctx)
	}
	revoked := map[wire.PublicKey]bool{}
	for _, r := range justRevoked {
		revoked[r.Key] = true
	}
	var records []*wire.KeyRecord
	for _, key := range slices.Concat(members, agents) {
		if !revoked[key.Key] && (key.Role != wire.RoleAgent || slices.Contains(set.tenants, key.Tenant)) {
			records = append(records, key.KeyRecord)
		}
	}
	return append(records, justRevoked...), errors.Join(err1, err2)
}

func (a accounts) build(set accountSet, records []*wire.KeyRecord) (accounts []authority.Account, lacking error) {
	byTenant := map[string][]*wire.KeyRecord{}
	for _, r := range records {
		byTenant[r.Tenant] = append(byTenant[r.Tenant], r)
	}
	for _, tenant := range set.tenants {
		built, err := a.fleet.issuer.Tenant(tenant, byTenant[tenant])
		if unlessIncomplete(err) != nil {
			return nil, err
		}
		accounts, lacking = append(accounts, built...), cmp.Or(lacking, err)
	}
	if set.fleet {
		system, fleet, err := a.fleet.issuer.Own(byTenant[""])
		accounts, lacking = append(accounts, fleet), cmp.Or(lacking, err)
		if set.system {
			accounts = append(accounts, system)
		}
	}
	return accounts, lacking
}
