package queue

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Members lists the keys of workers, operators and read-only operators, in the order of their last change.
// A revocation that the connection remembers holds whatever is stored.
func (d Directory) Members(ctx context.Context) (keys []Key, err error) {
	remembered, _ := d.conn.revocations.all()
	err = d.conn.store.scan(ctx, streamControl, prefixKey+".*", 0, func(m stored) bool {
		if wire.PeekKeyRecord(m.Data).Role == wire.RoleAgent {
			return true
		}
		r, bad := d.openKey(m.Data)
		if bad != nil || m.Subject != join(prefixKey, r.Key.String()) {
			return true
		}
		if v := remembered[m.Subject]; v != nil && v.key.Supersedes(r) {
			r = v.key
		}
		delete(remembered, m.Subject)
		keys = append(keys, Key{r, m.Time})
		return true
	})
	for _, subject := range slices.Sorted(maps.Keys(remembered)) {
		if r := remembered[subject].key; r != nil && r.Role != wire.RoleAgent {
			keys = append(keys, Key{r, r.Ended.Time()})
		}
	}
	return keys, err
}

// Grantors returns the wire.KeyRecord.NATSGrantor keys that the fleet's account listed when it was last pushed.
func (d Directory) Grantors(ctx context.Context) ([]string, error) {
	m, err := d.conn.store.last(ctx, streamControl, subjectGrantors)
	return strings.Fields(string(m.Data)), err
}

// PutGrantors sets what Grantors returns.
func (d Directory) PutGrantors(ctx context.Context, grantors []string) error {
	return d.conn.store.publish(ctx, subjectGrantors, nil, []byte(strings.Join(grantors, " ")))
}
