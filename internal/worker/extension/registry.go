// Package extension is the only way from a sandbox's bytes to running on a
// worker's host: the promotion gate, the registry with its approvals, and the
// WebAssembly runtime. docs/extensions.md has the rules.
package extension

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Store keeps the registry. Nothing that it returns is believed until it has been verified.
type Store interface {
	Entry(ctx context.Context, tenant, name string) (data []byte, revision uint64, err error)
	// Entries takes "*" for all tenants.
	Entries(ctx context.Context, tenant string, visit func(tenant, name string, data []byte)) error
	SwapEntry(ctx context.Context, tenant, name string, revision uint64, data []byte) (bool, error)
	// Withdraw has every worker remember a sealed wire.Withdrawal.
	Withdraw(ctx context.Context, sealed []byte) error

	PutModule(ctx context.Context, tenant, key string, module []byte) error
	Module(ctx context.Context, tenant, key string, limit int64) ([]byte, error)
	DropModule(ctx context.Context, tenant, key string) error
}

// A Registry holds each tenant's extensions.
type Registry struct {
	Store Store
	Trust *wire.Trust
}

// storedEntry is an entry as sealed messages.
type storedEntry struct {
	Live     []byte `msgpack:"live,omitempty"`
	Approval []byte `msgpack:"approval,omitempty"`
	Pending  []byte `msgpack:"pending,omitempty"`
	// Witness is for a Pending whose worker has been revoked.
	Witness []byte `msgpack:"witness,omitempty"`
}

// An entry is what one name stands for: the approved build, and a later one that waits. Either may be nil.
type entry struct{ live, pending *Build }

// A Build is one promoted module, whose manifest has been verified.
type Build struct {
	*wire.Manifest
	// Approval is nil until a person has given one.
	Approval *wire.Approval

	manifest, approval, witness []byte // sealed
}

// key names the build's module in the store.
func (b *Build) key() string { return wire.MessageDigest(b.manifest).String() }

func (b *Build) granted(kind string) (subjects []string) {
	for _, capability := range b.Approval.Granted {
		if subject, ok := strings.CutPrefix(capability, kind); ok {
			subjects = append(subjects, subject)
		}
	}
	return subjects
}

// Info describes the build to an agent.
func (b *Build) Info() wire.ExtensionInfo {
	return wire.ExtensionInfo{
		Name: b.Name, Description: b.Description, Hash: b.Hash, Size: b.Size, Approved: b.Approval != nil,
		Requested: append([]string{}, b.Requested...), Granted: append([]string{}, cmp.Or(b.Approval, &wire.Approval{}).Granted...),
	}
}

// open leaves out whatever does not verify, was signed for something else, or was approved before a withdrawal.
func (r Registry) open(tenant, name string, data []byte, withdrawnBefore wire.Instant) (e entry) {
	var stored storedEntry
	if wire.Unmarshal(data, &stored) != nil {
		return e
	}
	build := func(sealed []byte, existed wire.Instant) *Build {
		if m, err := r.Trust.OpenManifest(sealed, existed); err == nil && m.Tenant == tenant && m.Name == name {
			return &Build{Manifest: m, manifest: sealed}
		}
		return nil
	}
	e.pending = build(stored.Pending, r.Trust.Existed(stored.Pending, stored.Witness, 0))
	if e.pending != nil {
		e.pending.witness = stored.Witness
	}
	// An approval names the very bytes of its manifest, so it stands whatever becomes of the worker's key.
	e.live = build(stored.Live, 0)
	if e.live != nil {
		approval, err := r.Trust.OpenApproval(stored.Approval)
		if err != nil || approval.Hash != e.live.Hash || approval.Manifest != wire.MessageDigest(stored.Live) || approval.Decided < withdrawnBefore {
			return entry{pending: e.pending}
		}
		e.live.Approval, e.live.approval = approval, stored.Approval
	}
	return e
}

func (e entry) builds() []*Build {
	return slices.DeleteFunc([]*Build{e.live, e.pending}, func(b *Build) bool { return b == nil })
}

// update changes an entry by compare-and-set, and then drops the modules that it no longer names.
func (r Registry) update(ctx context.Context, tenant, name string, change func(*entry) error) error {
	for {
		data, revision, err := r.Store.Entry(ctx, tenant, name)
		if err != nil {
			return err
		}
		e := r.open(tenant, name, data, r.Trust.WithdrawnBefore(tenant, name))
		before := e.builds()
		if err := change(&e); err != nil {
			return err
		}
		live, pending := cmp.Or(e.live, &Build{}), cmp.Or(e.pending, &Build{})
		won, err := r.Store.SwapEntry(ctx, tenant, name, revision, recode.Marshal(data, storedEntry{live.manifest, live.approval, pending.manifest, pending.witness}))
		if err != nil {
			return err
		}
		if won {
			for _, old := range before {
				if old.key() != live.key() && old.key() != pending.key() {
					_ = r.Store.DropModule(ctx, tenant, old.key()) // one that stays behind only takes room
				}
			}
			return nil
		}
	}
}

// Builds lists a tenant's, or with "*" all, by name. An approved one comes before its successor.
func (r Registry) Builds(ctx context.Context, tenant string) (builds []*Build, err error) {
	entries := map[[2]string]entry{} // one that changes meanwhile comes twice
	err = r.Store.Entries(ctx, tenant, func(tenant, name string, data []byte) {
		entries[[2]string{tenant, name}] = r.open(tenant, name, data, r.Trust.WithdrawnBefore(tenant, name))
	})
	for _, e := range entries {
		builds = append(builds, e.builds()...)
	}
	slices.SortStableFunc(builds, func(a, b *Build) int { return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Name, b.Name)) })
	return builds, err
}

// Approved reads the build that serves a name, afresh, so that a revocation holds at once.
func (r Registry) Approved(ctx context.Context, tenant, name string) (*Build, error) {
	if err := wire.ValidateExtensionName(name); err != nil {
		return nil, err
	}
	withdrawnBefore := r.Trust.WithdrawnBefore(tenant, name) // first: a further grant withdraws the approval that is being read
	data, _, err := r.Store.Entry(ctx, tenant, name)
	switch e := r.open(tenant, name, data, withdrawnBefore); {
	case err != nil:
		return nil, err
	case e.live != nil:
		return e.live, nil
	case e.pending != nil:
		return nil, wire.Errorf(wire.CodePermissionDenied, "the extension %s has not been approved; trying again will not help until an operator does so", name)
	}
	return nil, wire.Errorf(wire.CodeNotFound, "there is no extension %s; it may have been rejected or revoked", name)
}
