package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Move takes a sandbox's files off its node.
type Move struct{ Owner *Owner }

// moveDraft is of a snapshot that no quota refuses, and that is collected once no session lies on it.
func moveDraft() snapshot.Draft {
	return snapshot.Draft{ID: wire.SnapshotID([]byte(rand.Text())), Hidden: true}
}

// Prepare stores the files of a sandbox that is awake, and leaves it running. So a store
// that cannot take them costs it no process, and Finish has only the latest changes to store.
func (m Move) Prepare(ctx context.Context) error {
	d := m.Owner.driver
	for _, mount := range d.sandbox().Base().Mounts { // this node may be the last to know one
		if _, err := d.host.Snapshots.Get(ctx, d.Place.Tenant, d.Place.Agent, mount.ID); err != nil {
			return fmt.Errorf("no other node could mount %s: %w", mount.Path, err)
		}
	}
	if state, _ := m.Owner.State(); state.Asleep() {
		return nil
	}
	if _, err := m.Owner.Capture(ctx, nil, moveDraft()); err != nil && !errors.Is(err, providers.ErrNeedsStop) {
		return fmt.Errorf("its files could not be stored: %w", err)
	}
	return nil
}

// Finish stops the sandbox, and leaves the session with only a record and a snapshot. The
// caller must keep jobs away from then on, and have the node's copy destroyed.
func (m Move) Finish(ctx context.Context) error { return m.Owner.exclusively(ctx, m.moveOut) }

func (m Move) moveOut(ctx context.Context, old *Connection) (*Connection, error) {
	d := m.Owner.driver
	sandbox := d.sandbox()
	if sandbox == nil { // it has expired meanwhile
		return nil, nil
	}
	p := d.host.Profiles.Of(sandbox)
	if p == nil {
		return nil, errors.New("its node no longer has its profile")
	}
	var ended []wire.Notice
	if sandbox.Boot != "" {
		ended = append(ended, Restarted("the sandbox was stopped to move the session to another node", sandbox, p))
	}
	if err := d.endCompute(ctx, old, ended); errors.Is(err, errAbandoned) {
		return nil, errors.New("its sandbox could not be stopped")
	} else if err != nil {
		return nil, err
	}
	stored, err := m.store(ctx)
	if err != nil {
		return nil, fmt.Errorf("its files could not be stored: %w", err)
	}
	err = d.saveRecord(func(r *queue.Record) {
		r.Notices, r.Stay = withNotices(r.Notices, whatWasLost(r.Sandbox, providers.Info{}, p)), nil
		base := r.Sandbox.Base().On(stored.ID)
		base.Needs = needsOf(stored, p)
		r.Sandbox.SetBase(base)
		r.Sandbox.Handle, r.Sandbox.Node, r.Sandbox.Alias = "", "", new(nameFor(d.Place.Scope, termsOf(r.Sandbox), stored.ID))
	})
	if err == nil {
		d.Log.Info().Str("event", "moved").Str("snapshot", stored.ID).Msg("moved a session off this node")
	}
	return nil, err
}

// store makes the snapshot that is about to be the only copy of the files.
func (m Move) store(ctx context.Context) (*snapshot.Record, error) {
	d, draft := m.Owner.driver, moveDraft()
	defer d.lastUsed.Store(d.lastUsed.Load()) // a move does not put destroy_after off
	stored, err := d.filesFor(nil).capture(ctx, draft)
	if err == nil {
		err = d.host.Snapshots.Verify(ctx, d.Place.Tenant, stored.Tree)
	}
	if err != nil {
		return nil, err
	}
	// No record names it yet, and reading it may have used up the collector's grace. A repeat starts that again.
	return d.filesFor(nil).capture(ctx, draft)
}
