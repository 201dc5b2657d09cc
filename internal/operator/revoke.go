package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Revoked says what became of the key of a worker or an operator.
type Revoked struct {
	// Member is as it was before. Its Changed is zero if the fleet had no record of it.
	Member
	// Keys and Approvals are what an operator had signed. They still hold, under another signature.
	Keys      []*wire.KeyRecord
	Approvals []*extension.Build
}

// Revocations takes back the keys of workers and operators.
type Revocations struct{ fleet *Fleet }

// RevokeWorker ends the key of a worker or a pool. It can be repeated.
func (rs Revocations) RevokeWorker(ctx context.Context, name string) ([]Revoked, error) {
	if rs.fleet.local && name == authority.DefaultPool {
		return nil, errors.New("that is the key of the local fleet's own worker, which could never start again; for new keys, use a new state directory")
	}
	members, err := rs.fleet.Members().List(ctx, wire.RoleWorker)
	if err != nil {
		return nil, err
	}
	keys := toRevoke(members, name)
	if len(keys) == 0 {
		return nil, noSuchMember("workers", name)
	}
	if name == wire.SharedWorkerName && keys[0].Ended == 0 {
		if err := rs.checkAllSign(ctx, keys[0].Nodes); err != nil {
			return nil, err
		}
	}
	done, err := rs.revokeMembers(ctx, keys, rs.sealAsOperator, nil)
	if err == nil {
		err = unfinished(rs.fleet.conn.Revocations().TellAgents(ctx))
	}
	if err == nil && keys[0].Ended == 0 {
		time.Sleep(queue.RevocationDelay) // by then no running agent goes by what it knew before
	}
	return done, err
}

// checkAllSign refuses while a worker would stay that may sign no session's record. Those with
// the shared key are about to be shut out, so a thief cannot hold the revocation up.
func (rs Revocations) checkAllSign(ctx context.Context, sharing []string) error {
	workers, err := rs.fleet.conn.Nodes().List(ctx)
	old := slices.DeleteFunc(firstReleaseNodes(workers), func(node string) bool { return slices.Contains(sharing, node) })
	if len(old) > 0 {
		return fmt.Errorf("nothing was revoked: the workers %s serve only the first release's protocols, and the unsigned records "+
			"that it writes would be refused; upgrade them, with no max_protocol below 6, or stop them", strings.Join(old, ", "))
	}
	return err
}

// RevokeOperator ends the key of another operator. It can be repeated.
func (rs Revocations) RevokeOperator(ctx context.Context, root *authority.Authority, name string) ([]Revoked, error) {
	members, err := rs.fleet.Members().List(ctx, wire.RoleOperator, wire.RoleReader)
	if err != nil {
		return nil, err
	}
	// The first release stores no record of an operator who has destroyed no session.
	released := root.ReleasedRecord(wire.RoleOperator, name)
	if root.HasSharedKey() && queue.CheckName(name) == nil && !slices.ContainsFunc(members, func(m Member) bool { return m.Key.Key == released.Key }) {
		members = append(members, Member{Key: queue.Key{KeyRecord: &released}})
	}
	keys := toRevoke(members, name)
	staying := func(m Member) bool { return m.Role == wire.RoleOperator && !m.Revoked && m.Name != name }
	switch {
	case len(keys) == 0:
		return nil, noSuchMember("operators", name)
	case !slices.ContainsFunc(members, staying) && !keys[0].Revoked:
		return nil, fmt.Errorf("%q is the last operator; `yardctl operators add` another, and revoke this one with that file", name)
	case slices.ContainsFunc(keys, func(m Member) bool { return m.Key.Key == rs.fleet.identity.Record.Key }):
		return nil, errors.New("you cannot revoke yourself; use the file of another operator, who then signs for what you have signed")
	}
	return rs.revokeMembers(ctx, keys, root.Seal, root)
}

func unfinished(err error) error {
	if err != nil {
		err = fmt.Errorf("the revocation is not complete; mend the cause, and run it again: %w", err)
	}
	return err
}

func noSuchMember(kind, name string) error {
	return fmt.Errorf("no key has the name %.80q; `yardctl %s list` shows them. If its record was deleted, `yardctl %[2]s add` stores the same key again", name, kind)
}

// toRevoke picks among the keys of a name. A revocation that was left half done comes alone, since the name may have a new key by now.
func toRevoke(members []Member, name string) []Member {
	var halfDone, live, ended []Member
	for _, m := range members {
		switch {
		case m.Name != name || m.NeverLive():
		case !m.Revoked:
			live = append(live, m)
		case m.Ended == 0:
			halfDone = append(halfDone, m)
		default:
			ended = []Member{m}
		}
	}
	switch {
	case len(halfDone) > 0:
		return halfDone
	case len(live) > 0:
		return live
	}
	return ended
}

func (rs Revocations) sealAsOperator(record wire.KeyRecord) []byte {
	record = rs.fleet.issuer.Describe(record)
	record.Issuer = rs.fleet.identity.Signer.Record
	return record.Seal(rs.fleet.identity.Signer.Key)
}

// revokeMembers takes a root only for operators.
func (rs Revocations) revokeMembers(ctx context.Context, keys []Member, seal func(wire.KeyRecord) []byte, root *authority.Authority) (done []Revoked, err error) {
	for _, m := range keys {
		r := Revoked{Member: m}
		if err := rs.revokeMember(ctx, &r, seal, root); err != nil {
			return append(done, r), unfinished(err)
		}
		done = append(done, r)
	}
	return done, nil
}

// revokeMember shuts a key out of NATS, signs again what must outlast it, and only then voids its signature.
func (rs Revocations) revokeMember(ctx context.Context, r *Revoked, seal func(wire.KeyRecord) []byte, root *authority.Authority) error {
	record := *r.KeyRecord
	if !record.Revoked {
		record.Revoked, record.Version = true, record.Version+1
	}
	sealed := seal(record)
	record = wire.PeekKeyRecord(sealed) // with its NATS user
	push := rs.fleet.accounts().pushFleet
	if record.Role == wire.RoleOperator {
		push = rs.fleet.accounts().pushAll
	}
	// Until NATS has dropped the key it can write over its record, so that is stored again.
	store := func() error { return rs.fleet.conn.Directory().PutKey(ctx, sealed) }
	for _, step := range []func() error{store, func() error { return push(ctx, &record) }, store} {
		if err := step(); err != nil {
			return err
		}
	}
	if record.Ended != 0 {
		return nil
	}

	if err := rs.signAgain(ctx, r, root); err != nil {
		return err
	}
	ended, err := rs.fleet.conn.Streams().Now(ctx)
	if err != nil {
		return err
	}
	record.Ended, record.Version = ended, record.Version+1
	return rs.fleet.conn.Directory().PutKey(ctx, seal(record))
}

func (rs Revocations) signAgain(ctx context.Context, r *Revoked, root *authority.Authority) error {
	now, err := rs.fleet.conn.Streams().Now(ctx)
	if err != nil {
		return err
	}
	if _, err := rs.fleet.conn.SignRecordsAgain(ctx, r.KeyRecord); err != nil {
		return err
	}
	if r.Approvals, err = rs.fleet.Approvals().registry().SignAgain(ctx, map[wire.PublicKey]wire.Instant{r.Key.Key: now}, rs.fleet.identity.Signer); err != nil || r.Role != wire.RoleOperator {
		return err
	}
	r.Keys, err = rs.fleet.conn.Directory().SignAgain(ctx, r.Key.Key, func(key wire.KeyRecord) []byte {
		if key.Role == wire.RoleAgent {
			return rs.sealAsOperator(key)
		}
		// A thief may have named another's NATS user, or put the end off.
		key.NATSUser, key.NATSAccount, key.Ended = "", "", min(key.Ended, now)
		return root.Seal(key)
	})
	slices.SortFunc(r.Keys, func(a, b *wire.KeyRecord) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Name, b.Name))
	})
	return err
}

// signRestoredAgain keeps working what a back-up has from the keys that have been revoked since it was taken.
func (rs Revocations) signRestoredAgain(ctx context.Context, backup queue.Backup) error {
	revoked, err := rs.fleet.conn.Revocations().RevokedSince(ctx, backup)
	if err != nil || len(revoked) == 0 {
		return err
	}
	if err := rs.fleet.conn.Directory().RestoreSignedBy(ctx, backup, revoked, rs.sealAsOperator); err != nil {
		return err
	}
	saved, err := rs.fleet.conn.Extensions().AsSaved(backup)
	if err != nil {
		return err
	}
	unaware := extension.Registry{Store: saved, Trust: wire.NewTrust(rs.fleet.identity.Trust.Root())}
	_, err = unaware.SignAgain(ctx, revoked, rs.fleet.identity.Signer)
	return err
}
