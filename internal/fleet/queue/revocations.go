package queue

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Revocations remembers what the fleet has taken back, keys and extensions' approvals, and teaches it to the connection's Trust.
// Nothing that is stored or deleted later makes it forget. It is safe for concurrent use.
type Revocations struct {
	conn *Conn
	// own is closed once the connection's own key, a worker's, is known to be revoked.
	own chan struct{}

	mu      sync.Mutex
	kept    map[string]*revocation // by subject
	changes uint64                 // counts those of kept
	ended   *endedList             // nil when it has to be made again
}

// A revocation is verified, and never changed. It has a key or a withdrawal.
type revocation struct {
	sealed     []byte
	key        *wire.KeyRecord
	withdrawal *wire.Withdrawal
}

func newRevocations(conn *Conn) *Revocations {
	r := &Revocations{conn: conn, own: make(chan struct{}), kept: map[string]*revocation{}}
	if conn.creds.Role != wire.RoleAgent {
		r.recall(conn.creds.Revoked)
	}
	return r
}

func (v *revocation) subject() string {
	if v.key != nil {
		return join(prefixKey, v.key.Key.String())
	}
	return join(prefixWithdrawal, v.withdrawal.Tenant, v.withdrawal.Name)
}

// openRevocation returns nil for anything but a revocation that trust verifies.
func openRevocation(trust *wire.Trust, sealed []byte) *revocation {
	switch claimed := wire.PeekKeyRecord(sealed); {
	case claimed.TakenBack():
		if key, err := trust.OpenKeyRecord(sealed, claimed.Role); err == nil {
			return &revocation{sealed: sealed, key: key}
		}
	case claimed.Role == "":
		if w, err := trust.OpenWithdrawal(sealed); err == nil && CheckName(w.Tenant) == nil && wire.ValidateExtensionName(w.Name) == nil {
			return &revocation{sealed: sealed, withdrawal: w}
		}
	}
	return nil
}

// replaces reports whether v is to be kept in place of another of its subject. One that has
// been signed again is, since a revoked operator's cannot be passed on.
func (v *revocation) replaces(old *revocation, trust *wire.Trust) bool {
	if v.key != nil {
		rival := *old.key
		if trust.Disowns(old.key) {
			rival.Version = 0
		}
		return v.key.Supersedes(&rival)
	}
	return v.withdrawal.Before >= old.withdrawal.Before
}

// recall takes in revocations from a file of the member's own. They hold even if their signers have been revoked since.
func (r *Revocations) recall(all [][]byte) {
	unaware := wire.NewTrust(r.conn.creds.Trust.Root())
	for _, sealed := range all {
		r.keep(openRevocation(unaware, sealed))
	}
}

// hear takes in a message from anyone, if it is a revocation.
func (r *Revocations) hear(sealed []byte) { r.keep(openRevocation(r.conn.creds.Trust, sealed)) }

func (r *Revocations) keep(v *revocation) {
	if v == nil {
		return
	}
	trust, self := r.conn.creds.Trust, r.conn.creds.Record
	r.mu.Lock()
	defer r.mu.Unlock()
	if v.key != nil {
		trust.Learn(v.key)
	} else {
		trust.Withdraw(v.withdrawal)
	}
	old := r.kept[v.subject()]
	if old != nil && (bytes.Equal(v.sealed, old.sealed) || !v.replaces(old, trust)) {
		return
	}
	r.kept[v.subject()] = v
	r.changes++
	if v.key != nil && v.key.Ended != 0 {
		r.ended = nil
	}
	if old == nil && v.key != nil && v.key.Key == self.Key && self.Role == wire.RoleWorker {
		close(r.own)
	}
}

func (r *Revocations) at(subject string) *revocation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.kept[subject]
}

// all returns a copy of what is kept, and how often that has changed.
func (r *Revocations) all() (map[string]*revocation, uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.kept), r.changes
}

func (r *Revocations) count() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changes
}

// Read takes in the stored revocations of workers, operators and approvals.
func (r *Revocations) Read(ctx context.Context) error {
	_, err := r.read(ctx, &readMark{}, func(role wire.Role) bool { return role != wire.RoleAgent })
	return err
}

// A readMark says how far the keys and the withdrawals have been read.
type readMark struct{ keys, withdrawals uint64 }

// read takes in what is new in the stream, of the keys only those with a wanted role. It returns all that it has read, by subject.
func (r *Revocations) read(ctx context.Context, mark *readMark, wanted func(wire.Role) bool) (map[string][]byte, error) {
	found := map[string][]byte{}
	var later [][]byte
	visit := func(after *uint64) func(stored) bool {
		return func(m stored) bool {
			*after, found[m.Subject] = m.Seq, m.Data
			if known := r.at(m.Subject); known != nil && bytes.Equal(known.sealed, m.Data) {
				return true
			}
			switch role := wire.PeekKeyRecord(m.Data).Role; {
			case role == wire.RoleOperator: // first, since it decides which of the others count
				r.hear(m.Data)
			case wanted(role):
				later = append(later, m.Data)
			}
			return true
		}
	}
	next := *mark
	if err := r.conn.store.scanFew(ctx, streamControl, prefixKey+".*", next.keys, visit(&next.keys)); err != nil {
		return nil, err
	}
	if err := r.conn.store.scanFew(ctx, streamControl, prefixWithdrawal+".*.*", next.withdrawals, visit(&next.withdrawals)); err != nil {
		return nil, err
	}
	for _, sealed := range later {
		r.hear(sealed)
	}
	*mark = next
	return found, nil
}

// An endedList holds the complete revocations of workers and operators, the oldest first. It is never changed.
type endedList struct {
	sealed [][]byte
	digest string
}

// fileRevocations is how many a credentials file carries. Its holder learns the others from the fleet.
const fileRevocations = 64

// ForFile returns the latest complete revocations of workers and operators, sealed, for a new credentials file.
func (r *Revocations) ForFile() [][]byte { return r.latest(fileRevocations) }

// latest returns so many complete revocations, and that of the shared key however old it is.
func (r *Revocations) latest(count int) (sealed [][]byte) {
	all := r.endedList().sealed
	for i, one := range all {
		if i >= len(all)-count || wire.PeekKeyRecord(one).Name == wire.SharedWorkerName {
			sealed = append(sealed, one)
		}
	}
	return sealed
}

func (r *Revocations) endedList() *endedList {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended != nil {
		return r.ended
	}
	ended := slices.DeleteFunc(slices.Collect(maps.Values(r.kept)), func(v *revocation) bool {
		return v.key == nil || v.key.Ended == 0 || v.key.Role == wire.RoleAgent
	})
	slices.SortFunc(ended, func(a, b *revocation) int {
		return cmp.Or(cmp.Compare(a.key.Ended, b.key.Ended), strings.Compare(a.subject(), b.subject()))
	})
	r.ended = &endedList{}
	for _, v := range ended {
		r.ended.sealed = append(r.ended.sealed, v.sealed)
	}
	r.ended.digest = SlotOf(wire.MessageDigest(slices.Concat(r.ended.sealed...))).String()
	return r.ended
}

// put stores a revocation, unless the stream has one that is as strong. It reports whether it wrote.
func (r *Revocations) put(ctx context.Context, v *revocation) (bool, error) {
	if v.key != nil {
		return r.conn.Directory().putKey(ctx, v.key, v.sealed)
	}
	r.keep(v)
	return r.conn.store.putUnless(ctx, v.subject(), v.sealed, func(current []byte) bool {
		old := openRevocation(r.conn.creds.Trust, current)
		return old != nil && old.subject() == v.subject() && old.withdrawal.Before >= v.withdrawal.Before
	})
}
