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

// Stop keeps the policy, which another worker's new pod may be counting on by the time that the old one has gone.
func (p *provider) Stop(ctx context.Context, handle providers.Handle) error {
	return p.dismantle(ctx, handle)
}

// Discard keeps the policy for the same reason. It removes a claim only if no
// job has ever run on it, as after a failed start, and the policy follows that.
func (p *provider) Discard(ctx context.Context, handle providers.Handle) error {
	at, ok := parseHandle(handle)
	if !ok {
		return nil
	}
	if err := p.stop(ctx, at); err != nil {
		return err
	}
	err := deleteIf(ctx, p.cluster, claims, at, func(claim *metav1.PartialObjectMetadata) bool { return p.owns(claim) && isUnused(claim) })
	if err != nil {
		return p.cluster.explain(fmt.Sprintf("delete the unused claim %s", at), err)
	}
	return nil
}

func (p *provider) Destroy(ctx context.Context, handle providers.Handle) error {
	return p.dismantle(ctx, handle, claims, policies)
}

// deleteIf begins the removal of an object, provided that it is doomed at that very moment.
func deleteIf(ctx context.Context, c *cluster, k kind, at place, doomed func(*metav1.PartialObjectMetadata) bool) error {
	var last error
	_, err := pollFor(ctx, requestTimeout, func() (bool, error) {
		object, err := get[metav1.PartialObjectMetadata](ctx, c, k, at)
		if last = nil; err == nil && object != nil && doomed(object) {
			last = c.deleteUnchanged(ctx, k, object)
		}
		return !apierrors.IsConflict(last), err
	})
	return cmp.Or(err, last)
}

// dismantle removes a sandbox's pod and, once that has gone, its objects of other kinds.
func (p *provider) dismantle(ctx context.Context, handle providers.Handle, others ...kind) error {
	at, ok := parseHandle(handle)
	if !ok {
		return nil // nothing exists under a name that is not one of ours
	}
	if err := p.stop(ctx, at); err != nil {
		return err
	}
	for _, k := range others {
		if err := p.remove(ctx, k, at); err != nil {
			return err
		}
	}
	return nil
}

// stop never forces a deletion: a pod on a node that is out of touch may still be writing to the volume.
func (p *provider) stop(ctx context.Context, at place) error {
	pod, err := p.beginRemoval(ctx, pods, at)
	if pod == nil || err != nil {
		return err
	}
	return p.awaitGone(ctx, pods, pod)
}

func (p *provider) remove(ctx context.Context, k kind, at place) error {
	_, err := p.beginRemoval(ctx, k, at)
	return err
}

// beginRemoval returns the object that is going, or nil if there is none of ours.
func (p *provider) beginRemoval(ctx context.Context, k kind, at place) (*metav1.PartialObjectMetadata, error) {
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
	if err != nil {
		return p.cluster.explain(fmt.Sprintf("wait for %s %s to go", k.resource, placeOf(object)), err)
	}
	return nil
}
