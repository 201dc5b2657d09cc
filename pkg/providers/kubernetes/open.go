package kubernetes

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
)

// An opening is one call of Open.
type opening struct {
	*provider
	ref providers.Ref
	at  place
	// asUser makes the pod and the claim, and connects. All else goes as the worker.
	asUser *cluster
	// image is the Ref's, and then its digest once a pod has shown that.
	image string

	// claim is set once it has been found or made, and madePod once this call has made one.
	claim    *corev1.PersistentVolumeClaim
	madePod  *corev1.Pod
	reported string
}

func (p *provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	if err := container.CheckBase(ref.Base, false); err != nil {
		return nil, err
	}
	asUser, err := p.cluster.as(ref.As)
	if err != nil {
		return nil, err
	}
	o := &opening{provider: p, ref: ref, at: p.locate(ref), asUser: asUser, image: ref.Image}
	pod, err := get[corev1.Pod](ctx, p.cluster, pods, o.at)
	switch {
	case err != nil:
		return nil, p.cluster.explain("look for the pod", err)
	case pod != nil && !p.owns(pod):
		return nil, errForeign(pods, o.at)
	case ref.Existing && !isRunning(pod):
		return nil, providers.ErrGone
	case ref.Existing:
		return o.attach(ctx, pod, attachTimeout)
	case pod == nil || pod.DeletionTimestamp != nil || hasEnded(pod):
		return o.start(ctx, pod)
	case isRunning(pod):
		return o.resume(ctx, pod)
	case generationOf(pod) > ref.Generation: // the session's new owner is waiting for it
		return nil, providers.ErrSuperseded
	}
	return o.start(ctx, pod)
}

// resume connects to a running pod, and replaces it if it no longer suits.
func (o *opening) resume(ctx context.Context, pod *corev1.Pod) (_ providers.Sandbox, err error) {
	if o.claim, err = o.findClaim(ctx); err == nil && o.claim != nil {
		err = o.ensurePolicy(ctx)
	}
	if err != nil {
		return nil, err
	}
	suits := o.claim != nil && o.claim.DeletionTimestamp == nil && !needsFill(o.claim, o.ref.Base) &&
		(!o.probesNetwork() || pod.Annotations[annotationUnprobed] == "") &&
		imageOf(pod) == o.image && (o.image == "" || container.IsPinned(o.image)) &&
		pod.Labels[container.LabelConfigHash] == o.newPod(o.at, o.ref.Scope, o.image).Labels[container.LabelConfigHash]

	// Even a guest that is to be replaced is asked first, as it knows the newest generation.
	s, err := o.attach(ctx, pod, attachTimeout)
	switch {
	case err == nil && suits:
		return o.finish(ctx, s)
	case err == nil:
		_ = s.Close()
	case errors.Is(err, providers.ErrGone), errors.Is(err, sandbox.ErrIncompatible):
	case errors.Is(err, providers.ErrUnresponsive) && !suits:
	default:
		return nil, err
	}
	return o.start(ctx, pod)
}

// finish is the last step of an Open that jobs may follow.
func (o *opening) finish(ctx context.Context, s providers.Sandbox) (providers.Sandbox, error) {
	var err error
	if needsFill(o.claim, o.ref.Base) {
		err = o.fill(ctx)
	}
	if err == nil {
		err = o.markUsed(ctx)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// refresh returns nil if the pod has gone, even if another has its name.
func (p *provider) refresh(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	now, err := get[corev1.Pod](ctx, p.cluster, pods, placeOf(pod))
	if err != nil {
		return nil, p.cluster.explain("look at the pod", err)
	}
	if now == nil || now.UID != pod.UID {
		return nil, nil
	}
	return now, nil
}

func (o *opening) report(message string) {
	if o.ref.Progress != nil && message != "" && message != o.reported {
		o.reported = message
		o.ref.Progress(message)
	}
}
