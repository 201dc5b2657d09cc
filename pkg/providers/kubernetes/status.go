package kubernetes

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// stateOf returns the zero state if the pod is nil, or has no word of the container.
func stateOf(pod *corev1.Pod, container string) corev1.ContainerState {
	if pod != nil {
		for _, status := range pod.Status.ContainerStatuses {
			if status.Name == container {
				return status.State
			}
		}
	}
	return corev1.ContainerState{}
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// isRunning reports whether a pod's guest has started, and is not known to have ended.
func isRunning(pod *corev1.Pod) bool {
	return stateOf(pod, mainContainer).Running != nil && !hasEnded(pod)
}

// wasKilledForMemory leaves out a pod that was deleted: a runtime gives the same
// reason for any end of a container in which a job once met the limit.
func wasKilledForMemory(pod *corev1.Pod) bool {
	const killed = 128 + 9
	end := stateOf(pod, mainContainer).Terminated
	return end != nil && end.Reason == "OOMKilled" && end.ExitCode == killed && pod.DeletionTimestamp == nil
}

// memoryLimitMB returns zero for none. The limit may be older than the profile's, or the namespace's default.
func memoryLimitMB(pod *corev1.Pod) int64 {
	for _, c := range pod.Spec.Containers {
		if c.Name == mainContainer {
			return c.Resources.Limits.Memory().Value() >> 20
		}
	}
	return 0
}

// passingCause matches what the kubelet says of a registry or a node that is only busy.
var passingCause = regexp.MustCompile(`(?i)QPS exceeded|too ?many ?requests|rate exceeded|service unavailable|bad gateway|internal server error|` +
	`(i/o|handshake|gateway) time-?out|timed out|deadline exceeded|connection reset|unexpected EOF`)

// mayPass reports whether the kubelet's next try of a container may succeed.
func mayPass(waiting *corev1.ContainerStateWaiting) bool {
	// An older kubelet leaves the cause out while it backs off.
	noCause := waiting.Reason == "ImagePullBackOff" && !strings.Contains(waiting.Message, "ErrImagePull")
	return noCause || waiting.Reason == "RegistryUnavailable" || passingCause.MatchString(waiting.Message)
}

func describeWaiting(c corev1.ContainerStatus) string {
	return fmt.Sprintf("the container %q (image %s): %s: %s", c.Name, c.Image, c.State.Waiting.Reason, c.State.Waiting.Message)
}

// failureOf says why a new pod will never run, or returns "" if it still may.
func failureOf(pod *corev1.Pod) string {
	if pod == nil || pod.DeletionTimestamp != nil {
		return "it was deleted"
	}
	if hasEnded(pod) && pod.Status.Reason != "" {
		return pod.Status.Reason + ": " + pod.Status.Message
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch waiting, end := c.State.Waiting, c.State.Terminated; {
		case waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason) && !mayPass(waiting):
			return describeWaiting(c)
		case end != nil && (end.ExitCode != 0 || c.Name == mainContainer):
			return fmt.Sprintf("the container %q (image %s) ended with status %d: %s: %s", c.Name, c.Image, end.ExitCode, end.Reason, strings.TrimSpace(end.Message))
		}
	}
	if hasEnded(pod) {
		return "it ended at once"
	}
	return ""
}
