package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// removeTimeout is for a pod or a claim that has been deleted to go.
const removeTimeout = 90 * time.Second

// Stop never forces a deletion: a pod on a node that is out of touch may still be writing to the volume.
func (p *provider) Stop(ctx context.Context, handle providers.Handle) error {
	pod, err := p.beginRemoval(ctx, pods, handle)
	if pod == nil {
		return err
	}
	return p.awaitGone(ctx, pods, pod)
}

// Discard removes a claim only if no job has ever run on it, as after a failed start.
func (p *provider) Discard(ctx context.Context, handle providers.Handle) error {
	at, ours := parseHandle(handle)
	if err := p.Stop(ctx, handle); err != nil || !ours {
		return err
	}
	err := deleteIf(ctx, p.cluster, claims, at, func(claim *metav1.PartialObjectMetadata) bool { return p.owns(claim) && isUnused(claim) })
	return p.cluster.explain(fmt.Sprintf("delete the unused claim %s", at), err)
}

// Destroy removes the claim once the pod has gone.
func (p *provider) Destroy(ctx context.Context, handle providers.Handle) error {
	if err := p.Stop(ctx, handle); err != nil {
		return err
	}
	_, err := p.beginRemoval(ctx, claims, handle)
	return err
}

// deleteIf begins the removal of an object, provided that it is doomed at that very moment.
func deleteIf(ctx context.Context, c *cluster, k kind, at place, doomed func(*metav1.PartialObjectMetadata) bool) error {
	var last error
	_, err := pollFor(ctx, requestTimeout, func() (bool, error) {
		object, err := get[metav1.PartialObjectMetadata](ctx, c, k, at)
		if last = nil; err == nil && object != nil && doomed(object) {
			last = c.deleteVersion(ctx, k, object, &object.ResourceVersion)
		}
		return !apierrors.IsConflict(last), err
	})
	return cmp.Or(err, last)
}

// beginRemoval returns the object that is going, or nil if there is none of ours.
func (p *provider) beginRemoval(ctx context.Context, k kind, handle providers.Handle) (*metav1.PartialObjectMetadata, error) {
	at, ours := parseHandle(handle)
	if !ours {
		return nil, nil
	}
	object, err := get[metav1.PartialObjectMetadata](ctx, p.cluster, k, at)
	if err == nil && (object == nil || !p.owns(object)) {
		return nil, nil
	}
	if err == nil {
		err = p.cluster.delete(ctx, k, object)
	}
	if err != nil {
		return nil, p.cluster.explain(fmt.Sprintf("delete %s %s", k.resource, at), err)
	}
	return object, nil
}

func (p *provider) awaitGone(ctx context.Context, k kind, object metav1.Object) error {
	gone, err := pollFor(ctx, removeTimeout, func() (bool, error) {
		now, err := get[metav1.PartialObjectMetadata](ctx, p.cluster, k, placeOf(object))
		return err == nil && (now == nil || now.UID != object.GetUID()), err
	})
	if err == nil && !gone {
		err = fmt.Errorf("it is still terminating after %v; its node may be down, or a finalizer may hold it", removeTimeout)
	}
	return p.cluster.explain(fmt.Sprintf("wait for %s %s to go", k.resource, placeOf(object)), err)
}
