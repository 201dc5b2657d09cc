package kubernetes

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// annotationUnused marks a claim until an Open of it succeeds, so no job has run on one that has it.
const annotationUnused = "sandyard.dev/unused"

const claimDeleted = "its claim was deleted meanwhile; try again"

func isUnused(claim metav1.Object) bool { return claim.GetAnnotations()[annotationUnused] != "" }

// findClaim returns nil if the sandbox has none.
func (o *opening) findClaim(ctx context.Context) (*corev1.PersistentVolumeClaim, error) {
	claim, err := get[corev1.PersistentVolumeClaim](ctx, o.cluster, claims, o.at)
	if err != nil {
		return nil, o.cluster.explain("look for the claim", err)
	}
	if claim != nil && !o.owns(claim) {
		return nil, errForeign(claims, o.at)
	}
	return claim, nil
}

func (o *opening) ensureClaim(ctx context.Context) (err error) {
	if o.claim, err = o.findClaim(ctx); err != nil || o.claim != nil && o.claim.DeletionTimestamp == nil {
		return err
	}
	if o.claim != nil {
		o.report("waiting for the sandbox's old claim to be removed")
		if err := o.awaitGone(ctx, claims, o.claim); err != nil {
			return err
		}
	}
	o.claim = o.newClaim(o.at, o.ref.Scope)
	return o.asUser.explain("make the claim", o.create(ctx, o.asUser, claims, o.claim))
}

// isFirstUse reports whether this Open, if it succeeds, is the claim's first to.
func (o *opening) isFirstUse() bool { return o.claim != nil && isUnused(o.claim) }

// markUsed must succeed before any job runs, since a sweep removes an unused claim.
func (o *opening) markUsed(ctx context.Context) error {
	if !o.isFirstUse() {
		return nil
	}
	claim := &metav1.PartialObjectMetadata{ObjectMeta: *o.claim.ObjectMeta.DeepCopy()}
	if err := o.cluster.annotate(ctx, claims, claim, annotationUnused, nil); err != nil {
		return o.cluster.explain("mark the claim as used", err)
	}
	if claim.DeletionTimestamp != nil {
		return cannotStart(claimDeleted)
	}
	return nil
}
