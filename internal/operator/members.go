package operator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Member is the key of a worker, of a pool of workers, or of an operator.
type Member struct {
	queue.Key
	// Nodes are the workers that use it now.
	Nodes []string
	// Exposed says that it is a worker's key whose newest secret a revoked key knew.
	Exposed bool
}

// NeverLive reports whether this is the shared key of a fleet that began without one.
func (m Member) NeverLive() bool { return m.Ended == authority.BeforeAll }

// Members lists and adds the keys of workers and operators.
type Members struct{ fleet *Fleet }

// List returns the keys that have one of the roles by name, the oldest first.
func (ms Members) List(ctx context.Context, roles ...wire.Role) ([]Member, error) {
	keys, err1 := ms.fleet.conn.Directory().Members(ctx)
	workers, err2 := ms.fleet.conn.Nodes().List(ctx)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	var members []Member
	for _, key := range keys {
		members = append(members, Member{Key: key})
	}
	for _, w := range workers {
		if w.Advert == nil {
			continue
		}
		record, err := ms.fleet.identity.Trust.OpenKeyRecord(w.Advert.Signer, wire.RoleWorker)
		if err != nil {
			continue
		}
		i := slices.IndexFunc(members, func(m Member) bool { return m.Key.Key == record.Key })
		if i < 0 { // workers of the first release do not store their key's record
			i, members = len(members), append(members, Member{Key: queue.Key{KeyRecord: record, Changed: w.Renewed}})
		}
		members[i].Nodes = append(members[i].Nodes, w.Node)
	}
	safe := safeGeneration(ms.fleet, keys)
	for i, m := range members {
		members[i].Exposed = m.Role == wire.RoleWorker && m.SecretGeneration < safe
	}
	members = slices.DeleteFunc(members, func(m Member) bool { return !slices.Contains(roles, m.Role) })
	slices.SortStableFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members, nil
}

// Root reads a root secret, which must be this fleet's.
func (ms Members) Root(path string) (*authority.Authority, error) {
	_, root, err := readRoot(path)
	if err == nil && root.Root() != ms.fleet.identity.Trust.Root() {
		return nil, fmt.Errorf("%s is the root secret of another fleet than that of your credentials", path)
	}
	return root, err
}

// Add makes the key of a worker or an operator, with the record's role and name, and writes its credentials to a new file.
func (ms Members) Add(ctx context.Context, root *authority.Authority, record wire.KeyRecord, out string) (wire.PublicKey, error) {
	if err := authority.CheckMemberName(record.Role, record.Name); err != nil {
		return wire.PublicKey{}, err
	}
	if _, err := os.Lstat(out); !errors.Is(err, fs.ErrNotExist) {
		return wire.PublicKey{}, fmt.Errorf("%s exists, and is not written over; name a new file", out)
	}
	members, err := ms.fleet.conn.Directory().Members(ctx)
	if err != nil {
		return wire.PublicKey{}, err
	}
	key, err := nextKey(root, record, members)
	if err != nil {
		return wire.PublicKey{}, err
	}
	if record.Role == wire.RoleWorker {
		record.SecretGeneration = safeGeneration(ms.fleet, members)
		if root.HasSharedKey() && !ms.fleet.local { // that key is to be revoked, and its secret then needs no second file
			record.SecretGeneration = max(record.SecretGeneration, 1)
		}
	}
	file, err := root.Issue(key, record, ms.fleet.identity.Servers)
	if err != nil {
		return wire.PublicKey{}, err
	}
	file.Revoked = ms.fleet.conn.Revocations().ForFile()
	if record.Role != wire.RoleReader {
		file.Bootstrap = ms.fleet.identity.Bootstrap
	}
	if err := ms.describeReleased(ctx, root, members); err != nil {
		return wire.PublicKey{}, err
	}
	// The file comes first: a stored record would take the name, with no file to show for it.
	if err := statedir.Write(out, file.JSON()); err != nil {
		return wire.PublicKey{}, err
	}
	if err := ms.fleet.conn.Directory().PutKey(ctx, file.KeyRecord); err != nil {
		return wire.PublicKey{}, errors.Join(err, os.Remove(out))
	}
	if record.Role == wire.RoleReader {
		if err := unlessIncomplete(ms.fleet.accounts().pushFleet(ctx)); err != nil {
			return wire.PublicKey{}, fmt.Errorf("the key cannot connect, so revoke it and add it again: %w", err)
		}
	}
	return key.Public(), nil
}

// nextKey returns the first key of a name that the fleet has not had, unless the name is in use.
func nextKey(root *authority.Authority, record wire.KeyRecord, members []queue.Key) (key wire.PrivateKey, err error) {
	if len(members) >= authority.MaxKeys {
		return key, fmt.Errorf("the fleet's NATS account is full: it has had %d workers' and operators' keys, the revoked ones included", authority.MaxKeys)
	}
	had := map[wire.PublicKey]bool{}
	for _, m := range members {
		had[m.Key] = true
		if !m.Revoked && (m.Role == wire.RoleWorker) == (record.Role == wire.RoleWorker) && strings.EqualFold(m.Name, record.Name) {
			return key, fmt.Errorf("the name %q has a key already; choose another, or revoke that key first", m.Name)
		}
	}
	for earlier := 0; ; earlier++ {
		if key = root.MemberKey(record.Role, record.Name, earlier); !had[key.Public()] {
			return key, nil
		}
	}
}

// describeReleased stores the first release's records again, with their NATS users. An operator
// whose file has no accounts_secret could not shut those keys out otherwise.
func (ms Members) describeReleased(ctx context.Context, root *authority.Authority, members []queue.Key) error {
	agents, err := ms.fleet.conn.Directory().Keys(ctx)
	if err != nil {
		return err
	}
	if err := ms.fleet.conn.Directory().PutKey(ctx, root.Seal(root.SharedRecord())); err != nil {
		return err
	}
	writes := pool.New().WithMaxGoroutines(revokeAtOnce).WithErrors().WithFirstError()
	for _, key := range slices.Concat(members, agents) {
		if key.NamesNATSUser() {
			continue
		}
		writes.Go(func() error {
			record := root.Describe(*key.KeyRecord)
			record.Version++
			if record.Role != wire.RoleAgent {
				return ms.fleet.conn.Directory().PutKey(ctx, root.Seal(record))
			}
			record.Issuer = ms.fleet.identity.Signer.Record
			return ms.fleet.conn.Directory().PutKey(ctx, record.Seal(ms.fleet.identity.Signer.Key))
		})
	}
	return writes.Wait()
}
