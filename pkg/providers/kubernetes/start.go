package kubernetes

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// start makes a pod in place of old, which may be nil. Any other that has appeared since is another worker's.
func (o *opening) start(ctx context.Context, old *corev1.Pod) (providers.Sandbox, error) {
	if old != nil {
		if err := o.cluster.delete(ctx, pods, old); err != nil {
			return nil, o.cluster.explain("delete the old pod", err)
		}
		if err := o.awaitGone(ctx, pods, old); err != nil {
			return nil, err
		}
	}
	s, err := o.launch(ctx)
	if err != nil && o.madePod != nil && !errors.Is(err, providers.ErrSuperseded) {
		if err := o.undo(context.WithoutCancel(ctx)); err != nil {
			o.settings.Log.Warn().Err(err).Str("handle", o.at.String()).Msg("could not clean up after a pod that did not start")
		}
	}
	return s, err
}

func (o *opening) launch(ctx context.Context) (providers.Sandbox, error) {
	if err := o.ensureClaim(ctx); err != nil {
		return nil, err
	}
	if err := o.ensurePolicy(ctx); err != nil {
		return nil, err
	}
	pod, err := o.runAndPin(ctx)
	if err != nil {
		return nil, err
	}

	s, err := o.attach(ctx, pod, firstTimeout)
	if o.image != "" && errors.Is(err, sandbox.ErrIncompatible) {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "the guest_image of profile %q is too old to run a session's own image; "+
			"trying again will not help until the operator names the worker's own version", o.settings.Profile)
	}
	if errors.Is(err, providers.ErrGone) {
		if now, err := o.refresh(ctx, pod); err == nil {
			return nil, cannotStart(failureOf(now))
		}
	}
	if errors.Is(err, providers.ErrGone) || errors.Is(err, providers.ErrUnresponsive) {
		return nil, cannotStart(err.Error()) // unwrapped, since a restart would not help
	} else if err != nil {
		return nil, err
	}
	return o.finish(ctx, s)
}

func (o *opening) makeAndAwait(ctx context.Context, pod *corev1.Pod) error {
	if err := o.create(ctx, o.asUser, pods, pod); err != nil {
		return o.asUser.explain("make the pod", err)
	}
	o.madePod = pod
	return o.awaitRunning(ctx, pod)
}

// create tries again while a ResourceQuota is being counted, by the cluster or for another request.
func (o *opening) create(ctx context.Context, as *cluster, k kind, object metav1.Object) error {
	var last error
	_, err := pollFor(ctx, retryTimeout, func() (bool, error) {
		last = as.create(ctx, k, object)
		busy := apierrors.IsConflict(last) || apierrors.IsForbidden(last) && says(last, "status unknown for quota")
		if busy {
			o.report("waiting for the cluster to count a quota: " + last.Error())
		}
		return !busy, nil
	})
	return cmp.Or(err, last)
}

func cannotStart(why string) error {
	return wire.Errorf(wire.CodeProviderUnavailable, "the sandbox's pod cannot start: %.1000s", why)
}

// undo removes the pod of a failed start, unless a newer generation has adopted it. It leaves
// the claim, which the session's next owner may be using by now.
func (o *opening) undo(ctx context.Context) error {
	return deleteIf(ctx, o.cluster, pods, o.at, func(pod *metav1.PartialObjectMetadata) bool {
		return pod.UID == o.madePod.UID && generationOf(pod) <= o.ref.Generation
	})
}
