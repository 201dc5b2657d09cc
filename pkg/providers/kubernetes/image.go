package kubernetes

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// imageOf returns the session's own image that a pod runs, or "" for the profile's.
func imageOf(pod *corev1.Pod) string { return pod.Annotations[container.KeyImage] }

// runAndPin makes the sandbox's pod, and returns it once it runs and any image of the session's is known by its digest.
func (o *opening) runAndPin(ctx context.Context) (*corev1.Pod, error) {
	pod := o.newPod(o.at, o.ref.Scope, o.image)
	o.allowSnapshots(&pod.Spec, o.ref)
	pod.OwnerReferences = ownedBy(o.claim) // EKS applies no policy to a pod that has no owner
	pod.Annotations[annotationGeneration] = o.generation()
	if err := o.runPod(ctx, pod); err != nil || o.image == "" || container.IsPinned(o.image) {
		return pod, err
	}
	now, err := o.refresh(ctx, pod)
	if err != nil {
		return nil, err
	}
	if !isRunning(now) {
		return nil, cannotStart(failureOf(now))
	}
	i := slices.IndexFunc(now.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == mainContainer })
	repository, digest, found := strings.Cut(now.Status.ContainerStatuses[i].ImageID, "@")
	if !found {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "the node does not say which digest the image %s has; name it by its digest", o.image)
	}
	o.image = container.Repository(o.image) + "@" + digest
	if strings.HasSuffix(repository+"@"+digest, container.Source(o.settings, o.image)) {
		return pod, o.cluster.explain("record the pod's image", o.cluster.annotate(ctx, pods, pod, container.KeyImage, &o.image))
	}

	// A node that has one image from several repositories names any of them. Only a pull shows that this one has the digest too.
	if err := o.undo(ctx); err != nil {
		return nil, o.cluster.explain("delete the pod", err)
	}
	if err := o.awaitGone(ctx, pods, pod); err != nil {
		return nil, err
	}
	pod, err = o.runAndPin(ctx)
	if wire.CodeOf(err) == wire.CodeNotFound {
		return nil, wire.Errorf(wire.CodeCapabilityUnsupported, "the node knows the image %s by another repository's digest; name it by its own", o.ref.Image)
	}
	return pod, err
}

// pullFailure returns nil unless a pod's image is the session's own, and its pull has failed for good.
func pullFailure(pod *corev1.Pod) error {
	waiting := stateOf(pod, mainContainer).Waiting
	if waiting == nil || imageOf(pod) == "" || !strings.Contains(waiting.Reason, "ImagePull") || mayPass(waiting) {
		return nil
	}
	return pullError(pod, waiting.Message)
}

func pullError(pod *corev1.Pod, said string) error {
	return container.PullError(imageOf(pod), said, "pull_secrets")
}
