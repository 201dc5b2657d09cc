package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
)

const (
	// attachTimeout is for a guest that is running, and firstTimeout for one
	// that has just started, perhaps along with many others.
	attachTimeout = 8 * time.Second
	firstTimeout  = 30 * time.Second
	// statusLag is how long the API may take to show that a container has ended.
	statusLag = 5 * time.Second
)

// attach connects to a pod's guest, and tries again while the pod is said to run:
// the guest may not be listening yet, or the API may not show its end yet.
func (o *opening) attach(ctx context.Context, pod *corev1.Pod, timeout time.Duration) (s providers.Sandbox, err error) {
	var r route
	if err := r.UnmarshalText([]byte(pod.Annotations[annotationRoute])); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", sandbox.ErrIncompatible, annotationRoute, err)
	}
	if err := o.adopt(ctx, pod); err != nil {
		return nil, err
	}
	var last error
	attached, err := pollFor(ctx, timeout, func() (bool, error) {
		s, last = o.attachOnce(ctx, pod, r, timeout)
		if last == nil || errors.Is(last, providers.ErrSuperseded) || errors.Is(last, sandbox.ErrIncompatible) {
			return true, last
		}
		switch now, err := o.refresh(ctx, pod); {
		case err != nil: // so silence in an outage is never held against the guest
			return false, err
		case !isRunning(now):
			return false, providers.ErrGone
		case errors.Is(last, providers.ErrUnresponsive):
			return false, nil
		}
		return false, last
	})
	if err == nil && !attached {
		err = last
	}
	return s, err
}

// attachOnce returns ErrUnresponsive if the way to the pod is open, and no guest answers there.
func (o *opening) attachOnce(ctx context.Context, pod *corev1.Pod, r route, timeout time.Duration) (providers.Sandbox, error) {
	conn, err := o.asUser.dial(ctx, o.at, r)
	if err != nil && (isContainerMissing(err) || isPortClosed(err)) {
		return nil, fmt.Errorf("%w: %w", providers.ErrUnresponsive, err)
	} else if err != nil {
		return nil, o.asUser.explain("connect to the pod", err)
	}
	s, err := sandbox.Attach(ctx, conn, o.options(pod, timeout))
	switch {
	case err == nil, errors.Is(err, providers.ErrUnresponsive), errors.Is(err, providers.ErrSuperseded), errors.Is(err, sandbox.ErrIncompatible):
		return s, err
	case isNodeOutage(err):
		return nil, o.asUser.explain("connect to the pod", err)
	}
	return nil, fmt.Errorf("%w through %s: %w", providers.ErrUnresponsive, r, err)
}

func (o *opening) options(pod *corev1.Pod, timeout time.Duration) sandbox.Options {
	options := sandbox.Options{
		Handle: o.at.handle(), Created: o.isFirstUse(), Generation: o.ref.Generation, Timeout: timeout, Site: o.site,
		Egress:   o.ref.Egress,
		Prove:    func(nonce [32]byte) []byte { return o.settings.Prove(o.ref.Scope, nonce) },
		MemoryMB: memoryLimitMB(pod),
	}
	if options.Image = imageOf(pod); options.Image != "" {
		options.Site = container.SessionSite(o.settings)
	}
	if options.MemoryMB > 0 {
		options.DiedOfMemory = func(ctx context.Context) bool { return o.diedOfMemory(ctx, pod) }
	}
	return options
}

func (p *provider) diedOfMemory(ctx context.Context, pod *corev1.Pod) bool {
	var now *corev1.Pod
	ended, _ := pollFor(ctx, statusLag, func() (ended bool, err error) { // in an outage it is not known to have
		now, err = p.refresh(ctx, pod)
		return err == nil && !isRunning(now), err
	})
	return ended && wasKilledForMemory(now)
}
