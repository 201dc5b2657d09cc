package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
)

const (
	// attachPatience is for a guest that is running, and firstPatience for one
	// that has just started, perhaps along with many others.
	attachPatience = 8 * time.Second
	firstPatience  = 30 * time.Second
	// statusLag is how long the API may take to show that a container has ended.
	statusLag = 5 * time.Second
)

// An opening is one call of Open.
type opening struct {
	*provider
	ref providers.Ref
	at  place
	// asUser makes the pod and the claim, and connects. All else goes as the worker.
	asUser *cluster

	// madeClaim and madePod are set once this call has made them.
	madeClaim *corev1.PersistentVolumeClaim
	madePod   *corev1.Pod
	reported  string
}

func (p *provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	asUser, err := p.cluster.as(ref.As)
	if err != nil {
		return nil, err
	}
	o := &opening{provider: p, ref: ref, at: p.locate(ref), asUser: asUser}
	pod, err := get[corev1.Pod](ctx, p.cluster, pods, o.at)
	switch {
	case err != nil:
		return nil, p.cluster.explain("look for the pod", err)
	case pod != nil && !p.owns(pod):
		return nil, errForeign(pods, o.at)
	case ref.Existing && !isRunning(pod):
		return nil, providers.ErrGone
	case ref.Existing:
		return o.attach(ctx, pod, attachPatience)
	case !isRunning(pod) || pod.DeletionTimestamp != nil:
		return o.start(ctx)
	}
	return o.resume(ctx, pod)
}

// resume connects to a running pod, and replaces it if it no longer suits.
func (o *opening) resume(ctx context.Context, pod *corev1.Pod) (providers.Sandbox, error) {
	claim, err := o.findClaim(ctx)
	if err != nil {
		return nil, err
	}
	if err := o.ensurePolicy(ctx); err != nil {
		return nil, err
	}
	suits := claim != nil && claim.DeletionTimestamp == nil &&
		pod.Labels[container.LabelShape] == o.newPod(o.at, o.ref.Scope).Labels[container.LabelShape]

	// Even a guest that is to be replaced is asked first, as it knows the newest generation.
	s, err := o.attach(ctx, pod, attachPatience)
	switch {
	case err == nil && suits:
		return s, nil
	case err == nil:
		_ = s.Close()
	case errors.Is(err, providers.ErrGone), errors.Is(err, sandbox.ErrIncompatible):
	case errors.Is(err, providers.ErrUnresponsive) && !suits:
	default:
		return nil, err
	}
	return o.start(ctx)
}

// attach connects to a pod's guest, and tries again while the pod is said to run.
// It blames the guest only if the cluster both grants a stream and answers afterwards.
func (o *opening) attach(ctx context.Context, pod *corev1.Pod, patience time.Duration) (s providers.Sandbox, err error) {
	var r route
	if err := r.UnmarshalText([]byte(pod.Annotations[annotationRoute])); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", sandbox.ErrIncompatible, annotationRoute, err)
	}
	var silence error
	attached, err := poll(ctx, patience, func() (bool, error) {
		conn, refusal := o.asUser.dial(ctx, o.at, r)
		if refusal == nil {
			s, silence = sandbox.Attach(ctx, conn, o.options(pod, patience))
			if silence == nil || errors.Is(silence, providers.ErrSuperseded) || errors.Is(silence, sandbox.ErrIncompatible) {
				return true, silence
			}
			if isNodeOutage(silence) {
				refusal = silence
			}
		}
		switch now, err := o.refresh(ctx, pod); {
		case err != nil:
			return false, err
		case !isRunning(now):
			return false, providers.ErrGone
		case refusal != nil && !isContainerMissing(refusal):
			return false, o.asUser.explain("connect to the pod", refusal)
		case refusal != nil:
			silence = refusal
		}
		return false, nil
	})
	if err == nil && !attached {
		if err = silence; !errors.Is(err, providers.ErrUnresponsive) {
			err = fmt.Errorf("%w through %s: %w", providers.ErrUnresponsive, r, silence)
		}
	}
	return s, err
}

// isNodeOutage is for an exec, which the API server grants before it calls the kubelet.
func isNodeOutage(err error) bool { return strings.Contains(err.Error(), "error dialing backend") }

// isContainerMissing recognises the kubelet's answer when it knows of an end that the API does not show yet.
func isContainerMissing(err error) bool {
	text := err.Error()
	return strings.Contains(text, "unable to upgrade connection") && (strings.Contains(text, "not found") || strings.Contains(text, "not running") || strings.Contains(text, "does not exist"))
}

func (o *opening) options(pod *corev1.Pod, patience time.Duration) sandbox.Options {
	options := sandbox.Options{
		Handle: o.at.handle(), Created: o.madeClaim != nil, Generation: o.ref.Generation, Patience: patience, Site: o.site,
		Prove:    func(nonce [32]byte) []byte { return o.settings.Prove(o.ref.Scope, nonce) },
		MemoryMB: memoryLimitMB(pod),
	}
	if options.MemoryMB > 0 {
		options.DiedOfMemory = func(ctx context.Context) bool { return o.diedOfMemory(ctx, pod) }
	}
	return options
}

func (p *provider) diedOfMemory(ctx context.Context, pod *corev1.Pod) bool {
	var now *corev1.Pod
	ended, _ := poll(ctx, statusLag, func() (ended bool, err error) { // in an outage it is not known to have
		now, err = p.refresh(ctx, pod)
		return err == nil && !isRunning(now), err
	})
	return ended && wasKilledForMemory(now)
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
