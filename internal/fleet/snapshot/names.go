package snapshot

import (
	"cmp"
	"context"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A pointer says which snapshot has a name. Each user has names of their own, and each agent has shared ones.
type pointer struct {
	ID      string       `msgpack:"id"`
	Agent   string       `msgpack:"agent"`
	User    string       `msgpack:"user,omitempty"`
	Created wire.Instant `msgpack:"created"`
}

func ownName(o Owner, name string) string    { return nameKey(o.Agent, "own", o.User, name) }
func sharedName(o Owner, name string) string { return nameKey(o.Agent, "shared", name) }

// nameKeys returns the pointers that a new snapshot takes. The one that can be refused is first.
func (r *Record) nameKeys() []string {
	switch {
	case r.Name == "":
		return nil
	case r.Shared:
		return []string{sharedName(r.Owner, r.Name), ownName(r.Owner, r.Name)}
	}
	return []string{ownName(r.Owner, r.Name)}
}

// names reads and moves pointers.
type names struct {
	index index
	now   func() wire.Instant
}

// ids returns what some pointers name, in their order. It reads them side by side.
func (n names) ids(ctx context.Context, tenant string, keys []string) (ids []string, err error) {
	rows, errs := make([]row[pointer], len(keys)), make([]error, len(keys))
	var readers conc.WaitGroup
	for i, key := range keys {
		readers.Go(func() { rows[i], errs[i] = read[pointer](ctx, n.index, tenant, key) })
	}
	readers.Wait()
	for _, r := range rows {
		if r.value != nil {
			ids = append(ids, r.value.ID)
		}
	}
	return ids, cmp.Or(errs...)
}

// check refuses a shared name that another user's snapshot has.
func (n names) check(ctx context.Context, r *Record) error {
	if r.Name == "" || !r.Shared {
		return nil
	}
	current, err := read[pointer](ctx, n.index, r.Tenant, sharedName(r.Owner, r.Name))
	if err != nil {
		return err
	}
	return n.checkHolder(ctx, r, current.value)
}

func (n names) checkHolder(ctx context.Context, r *Record, holder *pointer) error {
	if holder == nil || holder.User == r.User {
		return nil
	}
	theirs, err := read[Record](ctx, n.index, r.Tenant, recordKey(r.Agent, holder.ID))
	if err == nil && theirs.value.visible(n.now()) {
		return wire.Errorf(wire.CodePermissionDenied, "another user shares a snapshot under the name %q; choose another name, or do not share this one", r.Name)
	}
	return err
}

// take points some keys at a stored record. On a repeat, a snapshot that was made since keeps them.
func (n names) take(ctx context.Context, r *Record, keys []string, repeat bool) error {
	for _, key := range keys {
		current, err := read[pointer](ctx, n.index, r.Tenant, key)
		for err == nil {
			holder := current.value
			if holder != nil && (holder.ID == r.ID || repeat && holder.User == r.User && holder.Created >= r.Created) {
				break
			}
			if err = n.checkHolder(ctx, r, holder); err == nil {
				_, err = current.swap(ctx, n.index, &pointer{ID: r.ID, Agent: r.Agent, User: r.User, Created: r.Created})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
