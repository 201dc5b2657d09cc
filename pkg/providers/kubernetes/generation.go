package kubernetes

import (
	"context"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// annotationGeneration is that of the worker that made a pod, or of a later one that has adopted it.
// The guest knows this too, but a worker whose start has failed cannot ask it.
const annotationGeneration = "sandyard.dev/generation"

func generationOf(pod metav1.Object) uint64 {
	generation, _ := strconv.ParseUint(pod.GetAnnotations()[annotationGeneration], 10, 64) // none is older than any
	return generation
}

func (o *opening) generation() string { return strconv.FormatUint(o.ref.Generation, 10) }

// adopt keeps the pod's maker from undoing it. It returns ErrGone if it is too late for that.
func (o *opening) adopt(ctx context.Context, pod *corev1.Pod) error {
	if generationOf(pod) >= o.ref.Generation {
		return nil
	}
	now := &metav1.PartialObjectMetadata{ObjectMeta: *pod.ObjectMeta.DeepCopy()}
	if failure := o.cluster.annotate(ctx, pods, now, annotationGeneration, new(o.generation())); failure != nil {
		if same, err := o.refresh(ctx, pod); err == nil && same == nil {
			return providers.ErrGone
		}
		return o.cluster.explain("mark the pod as this worker's", failure)
	}
	if now.DeletionTimestamp != nil && !o.ref.Existing { // a job can be collected for as long as the pod runs
		return providers.ErrGone
	}
	return nil
}
