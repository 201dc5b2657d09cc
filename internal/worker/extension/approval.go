package extension

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Install is what is asked of a person first. Capabilities come after it.
const Install = "install"

// A State says what a person has made of a Question.
type State string

// The states.
const (
	Pending  State = "pending"
	Approved State = "approved"
	Rejected State = "rejected"
)

// A Question is one thing for a person to decide.
type Question struct {
	// ID is bound to the build, so no later promotion can take the place of what was shown.
	ID string `json:"id"`
	// Asks is Install, or a capability.
	Asks  string `json:"asks"`
	State State  `json:"state"`
	*wire.Manifest
	// PromotedMS is the Manifest's time, in milliseconds since the Unix epoch.
	PromotedMS int64 `json:"promoted_ms"`

	build *Build
}

// Questions lists those of all tenants.
func (r Registry) Questions(ctx context.Context) (questions []Question, err error) {
	builds, err := r.Builds(ctx, "*")
	for _, b := range builds {
		ask := func(what string, state State) {
			questions = append(questions, Question{
				ID: wire.IDDigest(b.key() + what).String()[:16], Asks: what, State: state,
				Manifest: b.Manifest, PromotedMS: b.Promoted.Time().UnixMilli(), build: b,
			})
		}
		if b.Approval == nil {
			ask(Install, Pending)
			continue
		}
		ask(Install, Approved)
		for _, capability := range b.Requested {
			switch {
			case slices.Contains(b.Approval.Granted, capability):
				ask(capability, Approved)
			case slices.Contains(b.Approval.Rejected, capability):
				ask(capability, Rejected)
			default:
				ask(capability, Pending)
			}
		}
	}
	return questions, err
}

var errReplaced = errors.New("the build has been replaced or removed since it was shown; nothing was changed")

// Decide signs an operator's answer. No to an install removes the build, approved or not.
func (r Registry) Decide(ctx context.Context, q Question, yes bool, operator wire.Signer) error {
	if yes && q.Asks == Install {
		if _, err := r.load(ctx, q.build); err != nil {
			return fmt.Errorf("nothing was approved: %w", err)
		}
	}
	withdrawal := wire.Withdrawal{Tenant: q.Tenant, Name: q.Name}
	err := r.update(ctx, q.Tenant, q.Name, func(e *entry) error {
		// Each decision is later than the last, whatever the operators' clocks say, and withdraws the approval that it replaces.
		decided := max(wire.InstantOf(time.Now()), r.Trust.WithdrawnBefore(q.Tenant, q.Name))
		withdrawal.Before = 0
		if e.live != nil && (yes || e.live.key() == q.build.key()) {
			decided = max(decided, e.live.Approval.Decided+1)
			withdrawal.Before = decided
		}
		place := &e.live
		if e.pending != nil && e.pending.key() == q.build.key() {
			place = &e.pending
		}
		b := *place
		if b == nil || b.key() != q.build.key() {
			return errReplaced
		}
		*place = nil
		if q.Asks == Install && !yes {
			return nil
		}
		a := cmp.Or(b.Approval, &wire.Approval{Hash: b.Hash, Manifest: wire.MessageDigest(b.manifest)})
		asked := func(capability string) bool { return capability == q.Asks }
		a.Granted, a.Rejected, a.Decided = slices.DeleteFunc(a.Granted, asked), slices.DeleteFunc(a.Rejected, asked), decided
		switch {
		case q.Asks == Install:
		case yes:
			a.Granted = append(a.Granted, q.Asks)
		default:
			a.Rejected = append(a.Rejected, q.Asks)
		}
		b.approval, e.live = a.Seal(operator), b
		return nil
	})
	if err != nil || withdrawal.Before == 0 {
		return err
	}
	if err := r.Store.Withdraw(ctx, withdrawal.Seal(operator)); err != nil {
		return fmt.Errorf("the decision holds, but the workers would not notice a replay of the one before it: %w", err)
	}
	return nil
}

// SignAgain puts an operator's signature under what rests on revoked keys: their approvals, and the builds that wait with their
// manifests or witnesses. Each key comes with a time that is no later than its end, which r.Trust must not know of. It returns the builds that they had approved.
func (r Registry) SignAgain(ctx context.Context, keys map[wire.PublicKey]wire.Instant, operator wire.Signer) (approved []*Build, err error) {
	signed := func(sealed []byte) bool { return keys[wire.SignerOf(sealed)] != 0 }
	builds, err := r.Builds(ctx, "*")
	if err != nil {
		return nil, err
	}
	for _, b := range builds {
		if b.Approval != nil && !signed(b.approval) || b.Approval == nil && !signed(b.manifest) && !signed(b.witness) {
			continue
		}
		if err := r.update(ctx, b.Tenant, b.Name, func(e *entry) error {
			if e.live != nil && signed(e.live.approval) {
				e.live.approval = e.live.Approval.Seal(operator)
			}
			if p := e.pending; p != nil && (signed(p.manifest) || signed(p.witness)) {
				p.witness = (&wire.Witness{Message: wire.MessageDigest(p.manifest), At: r.Trust.Existed(p.manifest, p.witness, keys[wire.SignerOf(p.manifest)]-1)}).Seal(operator)
			}
			return nil
		}); err != nil {
			return nil, err
		}
		if b.Approval != nil {
			approved = append(approved, b)
		}
	}
	return approved, nil
}

// load checks the stored module against the hash that was signed.
func (r Registry) load(ctx context.Context, b *Build) ([]byte, error) {
	module, err := r.Store.Module(ctx, b.Tenant, b.key(), b.Size)
	if err == nil && hashOf(module) != b.Hash {
		err = wire.Errorf(wire.CodePermissionDenied, "the stored module of %s does not have the hash in its manifest: it was changed, or has just been replaced; promoting it again mends that", b.Name)
	}
	return module, err
}
