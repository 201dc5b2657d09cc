package operator

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// EndSharedKey takes over a local fleet that the first release served last, before its worker starts. It returns the sealed revocation of
// the shared key. That replaces any earlier one, so that what the first release stored after a roll-back is believed too.
func EndSharedKey(ctx context.Context, root *authority.Authority, operator creds.File) ([]byte, error) {
	operator.Bootstrap = nil // it may have an earlier revocation
	identity, err := operator.Open(wire.RoleOperator)
	if err != nil {
		return nil, err
	}
	f, err := dial(queue.DialOptions{Credentials: identity})
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if err := f.conn.Bootstrap(ctx, queue.Retention{}); err != nil {
		return nil, err
	}
	shared := root.SharedRecord()
	if err := f.Revocations().signAgain(ctx, &Revoked{Member: Member{Key: queue.Key{KeyRecord: &shared}}}, nil); err != nil {
		return nil, err
	}
	now, err := f.conn.Streams().Now(ctx)
	if err != nil {
		return nil, err
	}
	shared.Revoked, shared.Ended, shared.Version = true, now, uint64(now)
	sealed := root.Seal(shared)
	if err := f.conn.Directory().PutKey(ctx, sealed); err != nil {
		return nil, err
	}
	if err := f.Members().describeReleased(ctx, root, nil); err != nil {
		return nil, err
	}
	// The first release's server replaces the accounts at each start, and must be able to again after a roll-back.
	defer awaitNextSecond()
	return sealed, f.accounts().pushAll(ctx)
}
