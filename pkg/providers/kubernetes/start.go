package kubernetes

import (
	"context"
	"errors"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// start replaces whatever pod the sandbox has.
func (o *opening) start(ctx context.Context) (providers.Sandbox, error) {
	if err := o.stop(ctx, o.at); err != nil {
		return nil, err
	}
	s, err := o.launch(ctx)
	if err != nil && !errors.Is(err, providers.ErrSuperseded) {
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
	pod := o.newPod(o.at, o.ref.Scope)
	if err := o.asUser.create(ctx, pods, pod); err != nil {
		return nil, o.asUser.explain("make the pod", err)
	}
	o.madePod = pod
	if err := o.awaitRunning(ctx); err != nil {
		return nil, err
	}

	s, err := o.attach(ctx, pod, firstPatience)
	if errors.Is(err, providers.ErrGone) {
		if now, err := o.refresh(ctx, pod); err == nil {
			return nil, cannotStart(failureOf(now))
		}
	}
	if errors.Is(err, providers.ErrGone) || errors.Is(err, providers.ErrUnresponsive) {
		return nil, cannotStart(err.Error()) // unwrapped, since a restart would not help
	}
	return s, err
}

func cannotStart(why string) error {
	return wire.Errorf(wire.CodeProviderUnavailable, "the sandbox's pod cannot start: %.1000s", why)
}

// undo removes what a failed start made, so that the Open that succeeds is the
// one to report a new volume. No job has run in the pod, so it does not wait.
func (o *opening) undo(ctx context.Context) error {
	pod, err := get[corev1.Pod](ctx, o.cluster, pods, o.at)
	switch {
	case err != nil:
		return err
	case pod == nil:
	case o.madePod == nil || pod.UID != o.madePod.UID:
		return nil // another worker has taken over, and needs the rest
	default:
		err = o.cluster.delete(ctx, pods, pod)
	}
	if err != nil || o.madeClaim == nil {
		return err
	}
	return errors.Join(o.remove(ctx, policies, o.at), o.cluster.delete(ctx, claims, o.madeClaim))
}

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

func (o *opening) ensureClaim(ctx context.Context) error {
	claim, err := o.findClaim(ctx)
	if err != nil || claim != nil && claim.DeletionTimestamp == nil {
		return err
	}
	if claim != nil {
		o.report("waiting for the sandbox's old claim to be removed")
		if err := o.awaitGone(ctx, claims, claim); err != nil {
			return err
		}
	}
	claim = o.newClaim(o.at, o.ref.Scope)
	if err := o.asUser.create(ctx, claims, claim); err != nil {
		return o.asUser.explain("make the claim", err)
	}
	o.madeClaim = claim
	return nil
}

// ensurePolicy goes as the worker, so that users need no say over the network.
func (o *opening) ensurePolicy(ctx context.Context) error {
	want := o.newPolicy(o.at, o.ref.Scope)
	found, err := get[networkingv1.NetworkPolicy](ctx, o.cluster, policies, o.at)
	switch {
	case err != nil, found == nil:
	case !o.owns(found):
		return errForeign(policies, o.at)
	case reflect.DeepEqual(found.Spec, want.Spec):
		return nil
	default:
		err = o.cluster.delete(ctx, policies, found)
	}
	if err == nil {
		err = o.cluster.create(ctx, policies, want)
	}
	if err != nil {
		return o.cluster.explain("make the network policy", err)
	}
	return nil
}
