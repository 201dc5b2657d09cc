package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// startTimeout ends a wait in which the cluster reports no fault. A large image takes minutes.
	startTimeout = 15 * time.Minute
	// retryTimeout is how long the cluster may go on trying a step that has failed.
	retryTimeout = 2 * time.Minute
	// eventsEvery paces the reading of events, which costs the API server more than reading a pod.
	eventsEvery = time.Second
)

// awaitRunning waits for a new pod, and fails as soon as the cluster gives a reason that will not pass.
func (o *opening) awaitRunning(ctx context.Context, made *corev1.Pod) error {
	began := time.Now()
	eventsRead := began
	firstFailed := map[string]time.Time{}
	running, err := pollFor(ctx, startTimeout+o.keys.SchedulingTimeout, func() (bool, error) {
		pod, err := o.refresh(ctx, made)
		if err != nil || isRunning(pod) {
			return err == nil, err
		}
		if err := pullFailure(pod); err != nil {
			return false, err
		}
		if why := failureOf(pod); why != "" {
			return false, cannotStart(why)
		}
		hold := cmp.Or(schedulingHold(pod), containerHold(pod))
		if hold == (holdup{}) && time.Since(eventsRead) >= eventsEvery {
			hold, eventsRead = o.readEvents(ctx, pod), time.Now()
		}
		if hold.unpulled {
			return false, pullError(pod, hold.why)
		}
		if hold.fault && (pod.Spec.NodeName != "" || time.Since(began) >= o.keys.SchedulingTimeout) {
			return false, cannotStart(hold.why)
		}
		if step := hold.retried; step != "" {
			firstFailed[step] = cmp.Or(firstFailed[step], time.Now())
			if time.Since(firstFailed[step]) >= max(retryTimeout, o.keys.SchedulingTimeout) {
				return false, cannotStart(hold.why)
			}
		}
		o.report(hold.why)
		return false, nil
	})
	if err == nil && !running {
		return cannotStart(fmt.Sprintf("it is still pending after %v: %s", time.Since(began).Round(time.Second), cmp.Or(o.reported, "the cluster gives no reason")))
	}
	return err
}

// A holdup says why a pod is pending. A fault is one that is not expected to pass.
type holdup struct {
	why   string
	fault bool
	// retried names a step that has failed, and that the cluster tries again.
	retried string
	// unpulled says that the session's own image cannot be pulled.
	unpulled bool
}

func containerHold(pod *corev1.Pod) holdup {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Waiting != nil && mayPass(c.State.Waiting) {
			return holdup{why: describeWaiting(c), retried: c.Name}
		}
	}
	return holdup{}
}

// lastingCause matches the events of a storage class or a runtime that does not exist.
var lastingCause = regexp.MustCompile(`storageclass\S* "[^"]*" not found|no runtime for "[^"]*" is configured`)

func schedulingHold(pod *corev1.Pod) holdup {
	for _, c := range pod.Status.Conditions {
		// Any new pod may be unschedulable until its claim is bound, and the claim's events tell if that fails.
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable && !strings.Contains(strings.ToLower(c.Message), "persistentvolumeclaim") {
			preempting := pod.Status.NominatedNodeName != ""
			return holdup{why: "no node can take the pod: " + c.Message, fault: !preempting}
		}
	}
	return holdup{}
}

// readEvents finds what only events tell: of the claim until the pod has a node, and then of the pod.
func (o *opening) readEvents(ctx context.Context, pod *corev1.Pod) holdup {
	subject := pod.UID
	if pod.Spec.NodeName == "" {
		claim, err := o.findClaim(ctx)
		if err == nil && (claim == nil || claim.DeletionTimestamp != nil) {
			return holdup{why: claimDeleted, fault: true}
		}
		if err != nil || claim.Status.Phase == corev1.ClaimBound {
			return holdup{why: "waiting for a node"}
		}
		subject = claim.UID
	}
	all, err := list[corev1.Event](ctx, o.cluster, events, o.at.namespace, "fieldSelector", "involvedObject.uid="+string(subject))
	if err != nil {
		o.settings.Log.Debug().Err(err).Msg("could not read a pod's events")
	}
	// Their times count whole seconds, and their names end in nanoseconds.
	slices.SortFunc(all, func(a, b corev1.Event) int {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, e := range slices.Backward(all) {
		switch e.Reason {
		case "FailedBinding":
			return holdup{why: "the claim gets no volume: " + e.Message, fault: true}
		case "ProvisioningFailed":
			return holdup{why: "the claim gets no volume: " + e.Message, fault: lastingCause.MatchString(e.Message), retried: e.Reason}
		case "FailedCreatePodSandBox":
			return holdup{why: e.Message, fault: lastingCause.MatchString(e.Message), retried: e.Reason}
		case "Failed": // the pod's status says so too, but many seconds later
			ofSession := imageOf(pod) != "" && e.InvolvedObject.FieldPath == "spec.containers{"+mainContainer+"}"
			if ofSession && strings.HasPrefix(e.Message, "Failed to pull image") && !passingCause.MatchString(e.Message) {
				return holdup{why: e.Message, unpulled: true}
			}
		case "Pulling", "FailedAttachVolume", "FailedMount", "ExternalProvisioning", "Provisioning":
			return holdup{why: e.Message}
		case "Pulled", "ProvisioningSucceeded":
			return holdup{}
		}
	}
	return holdup{}
}
