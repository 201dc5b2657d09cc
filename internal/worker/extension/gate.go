package extension

import (
	"context"
	"encoding/hex"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxPending bounds what a tenant's agents can store with nobody's approval.
const maxPending = 32

// trustUser is the trust of every extension. Nothing asks for more.
const trustUser = "user"

func hashOf(module []byte) string {
	hash := wire.NewContentHash()
	hash.Write(module)
	return hex.EncodeToString(hash.Sum(nil))
}

// Promote is the gate's second half: the hash, validation and the manifest. The
// caller has read the module from a regular file in its owner's workspace, within
// the size ceiling, and m says where it came from and what it asks for.
//
// The new build has no grants, and any approved one serves until it is approved.
func (r Registry) Promote(ctx context.Context, m wire.Manifest, module []byte, worker wire.Signer) (*Build, error) {
	m.Hash, m.Size, m.Trust = hashOf(module), int64(len(module)), trustUser
	if err := Validate(module); err != nil {
		return nil, err
	}

	builds, err := r.Builds(ctx, m.Tenant)
	if err != nil {
		return nil, err
	}
	pending := 0
	for _, b := range builds {
		if b.Name == m.Name && b.Hash == m.Hash && b.Description == m.Description && slices.Equal(b.Requested, m.Requested) {
			return b, r.Store.PutModule(ctx, m.Tenant, b.key(), module) // which mends one that was damaged
		}
		if b.Approval == nil && b.Name != m.Name {
			pending++
		}
	}
	if pending >= maxPending {
		return nil, wire.Errorf(wire.CodeQuotaExceeded, "the tenant has %d extensions that wait for approval, which is the limit; an operator must decide on some first", maxPending)
	}

	b := &Build{Manifest: &m, manifest: m.Seal(worker)}
	if err := r.Store.PutModule(ctx, m.Tenant, b.key(), module); err != nil {
		return nil, err
	}
	return b, r.update(ctx, m.Tenant, m.Name, func(e *entry) error {
		e.pending = b
		return nil
	})
}
