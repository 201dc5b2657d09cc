package kubernetes

import (
	"context"
	"crypto/rand"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A cluster may accept a NetworkPolicy and not enforce it. So before a pod's
// image starts, its init container tries to connect to what is known to be up:
// the API server, and now and then a witness, which is a pod that only listens.
const (
	// annotationUnprobed marks a pod that was started without the probe.
	annotationUnprobed = "sandyard.dev/network-unprobed"
	// labelWitness marks a witness, and holds the name of its sandbox.
	labelWitness = "sandyard.dev/witness"
	// witnessEvery is how long one pod's failure to reach a witness speaks for its namespace.
	witnessEvery = 10 * time.Minute
)

// A witnessLog remembers when a pod in each namespace last passed with a witness.
type witnessLog struct {
	mu     sync.Mutex
	passed map[string]time.Time
}

// due reports whether a new pod needs a witness. Each does until one has passed; after that, one at a time does.
func (l *witnessLog) due(namespace string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, known := l.passed[namespace]
	if known && time.Since(last) < witnessEvery {
		return false
	}
	if known {
		l.passed[namespace] = time.Now()
	}
	return true
}

func (l *witnessLog) record(namespace string, passed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.passed == nil {
		l.passed = map[string]time.Time{}
	}
	delete(l.passed, namespace)
	if passed {
		l.passed[namespace] = time.Now()
	}
}

func (p *provider) probesNetwork() bool { return !p.settings.Network.Unverified }

// runPod makes the sandbox's pod, and returns once it runs and is known to be cut off.
func (o *opening) runPod(ctx context.Context, pod *corev1.Pod) (err error) {
	switch {
	case !o.probesNetwork():
		pod.Annotations[annotationUnprobed] = "true"
		return o.makeAndAwait(ctx, pod)
	case !o.witnesses.due(o.at.namespace):
		return o.runProbed(ctx, pod, "")
	}

	defer func() { o.witnesses.record(o.at.namespace, err == nil) }()
	witness := o.newWitness()
	if err := o.create(ctx, o.cluster, pods, witness); err != nil {
		return o.cluster.explain("make the pod that tests the network policy", err)
	}
	defer func() {
		if err := o.cluster.delete(context.WithoutCancel(ctx), pods, witness); err != nil {
			o.settings.Log.Warn().Err(err).Str("pod", witness.Name).Msg("could not delete the pod that tested the network policy")
		}
	}()
	if err := o.awaitRunning(ctx, witness); err != nil {
		return err
	}
	address, err := o.witnessAddress(ctx, witness, firstTimeout)
	if err != nil {
		return err
	}
	if err := o.runProbed(ctx, pod, address); err != nil {
		return err
	}
	_, err = o.witnessAddress(ctx, witness, statusLag) // or its silence proves nothing
	return err
}

// runProbed leaves the probe out of the pod's hash, so that no running pod is replaced for it.
func (o *opening) runProbed(ctx context.Context, pod *corev1.Pod, witness string) error {
	installer := &pod.Spec.InitContainers[0]
	installer.Command = slices.Concat([]string{guestSource, guest.CommandInstallIfCutOff, witness}, installer.Command[2:])
	err := o.makeAndAwait(ctx, pod)
	if err == nil {
		return nil
	}
	if _, reached, found := strings.Cut(err.Error(), guest.NotCutOff+": "); found {
		o.witnesses.record(o.at.namespace, false)
		return wire.Errorf(wire.CodePolicyUnenforceable, "the profile %q restricts network_egress, but a pod is not cut off by its NetworkPolicy: %.100s; "+
			"nothing ran, and trying again will not help until the cluster enforces such policies and no other one opens these pods, "+
			"or the operator sets strict: false", o.settings.Profile, reached)
	}
	if says(err, guest.UnknownCommand) {
		return wire.Errorf(wire.CodePolicyUnenforceable, "the profile %q restricts network_egress, and its guest_image is too old to test that a pod is cut off; "+
			"nothing ran, and trying again will not help until the operator names the worker's own version", o.settings.Profile)
	}
	return err
}

// newWitness has no policy, no volume and no token. The claim owns it, in case this worker dies before deleting it.
func (o *opening) newWitness() *corev1.Pod {
	listener := o.confined(mainContainer, o.keys.GuestImage)
	listener.Command = []string{guestSource, guest.CommandWitness, guestPort}
	// It goes by loopback, since a policy of the namespace may keep the kubelet out.
	listener.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10, ProbeHandler: corev1.ProbeHandler{
		Exec: &corev1.ExecAction{Command: []string{guestSource, guest.CommandRelay, "tcp", "127.0.0.1:" + guestPort}},
	}}
	pod := o.newPod(o.at, o.ref.Scope, "")
	pod.Spec.InitContainers, pod.Spec.Containers, pod.Spec.Volumes = nil, []corev1.Container{listener}, nil
	pod.Spec.AutomountServiceAccountToken = new(false)
	pod.ObjectMeta = metav1.ObjectMeta{
		Namespace: o.at.namespace, Name: o.at.name + "-" + strings.ToLower(rand.Text()[:6]), OwnerReferences: ownedBy(o.claim),
		Labels:      map[string]string{container.LabelOwner: o.owner, labelWitness: o.at.name, labelManagedBy: "sandyard"},
		Annotations: map[string]string{},
	}
	o.addProfileMetadata(pod)
	return pod
}

// witnessAddress returns where a witness listens, once it is seen to.
func (o *opening) witnessAddress(ctx context.Context, witness *corev1.Pod, timeout time.Duration) (string, error) {
	var now *corev1.Pod
	listening, err := pollFor(ctx, timeout, func() (listening bool, err error) {
		now, err = o.refresh(ctx, witness)
		return isRunning(now) && now.DeletionTimestamp == nil && now.Status.PodIP != "" && now.Status.ContainerStatuses[0].Ready, err
	})
	switch {
	case err != nil:
		return "", err
	case !listening:
		return "", cannotStart("the pod that tests its network policy is not listening")
	}
	return net.JoinHostPort(now.Status.PodIP, guestPort), nil
}
