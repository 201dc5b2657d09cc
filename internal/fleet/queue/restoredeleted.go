package queue

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A restore gives back what was lost. These tell that from what an operator has deleted.

// isReplaced reports whether a saved tenant has been removed, and another added under its name. That one's log began a removalGap higher.
func (r restorer) isReplaced(ctx context.Context, tenant string) (replaced bool, err error) {
	saved := r.backup.snapshot(streamRequests(tenant))
	live, err := r.info(ctx, streamRequests(tenant))
	if err != nil || live == nil || r.controlIsNew() || sameStream(live, saved) || live.State.LastSeq+1 < saved.State.LastSeq+removalGap {
		return false, err
	}
	err = withinStep(ctx, func(ctx context.Context) error {
		m, err := r.conn.store.last(ctx, streamControl, join(prefixTenant, tenant))
		var now Tenant
		replaced = wire.Unmarshal(m.Data, &now) == nil && now.LostBefore == 0 // else that log is an earlier restore's
		return err
	})
	return replaced, err
}

// keptSince returns the time before which a stream's messages have been purged or have passed
// a shorter retention. It is zero for a stream that has been made anew, or has gone back.
func (r restorer) keptSince(ctx context.Context, saved SavedStream) (time.Time, error) {
	live, err := r.info(ctx, saved.Config.Name)
	switch {
	case err != nil, live == nil, !sameStream(live, saved), live.State.LastSeq < saved.State.LastSeq, live.State.FirstSeq <= saved.State.FirstSeq:
		return time.Time{}, err
	case live.State.Msgs == 0:
		return live.TimeStamp, nil
	}
	return live.State.FirstTime, nil
}
