package queue

import (
	"context"
	"maps"
	"slices"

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

// Granting reports whether the fleet's account is known to list the NATSGrantor of this connection's operator.
func (d Directory) Granting(ctx context.Context) (bool, error) {
	m, err := d.conn.store.last(ctx, streamControl, d.grantingSubject())
	return m.Seq != 0, err
}

// MarkGranting makes Granting true.
func (d Directory) MarkGranting(ctx context.Context) error {
	return d.conn.store.publish(ctx, d.grantingSubject(), nil, yesOrNo(true))
}

func (d Directory) grantingSubject() string {
	return join(prefixGranting, d.conn.creds.Record.Key.String())
}
