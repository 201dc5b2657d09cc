//go:build kubernetes

package kubernetes

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	remove := func(collection string) func(*testing.T, *providertest.Session) {
		return func(t *testing.T, s *providertest.Session) { n.remove(t, collection, n.nameOf(t, s.Scope())) }
	}
	least := providertest.GuestClaims(wire.IsolationContainer, wire.LimitMemory, wire.LimitCPU, wire.LimitNetwork)
	least.Snapshots = true
	providertest.Run(t, providertest.Backend{
		Bin: binDir, Type: "kubernetes", KeepsTemp: true,
		Claims: least,
		Select: func(check string) bool { // each fork takes a pod and a claim
			snapshot, found := strings.CutPrefix(check, "Snapshots/")
			return !found || os.Getenv("SANDYARD_TEST_ALL") != "" || strings.HasPrefix(snapshot, "JobsGoOn") || strings.HasPrefix(snapshot, "ARestore")
		},
		Block: strings.Join(n.block(keys{
			"language_runtimes": "{python: [python3], node: [node], bash: [bash]}",
		}), "\n"),
		Freeze: n.freeze, RemoveCompute: remove(pods), RemoveVolume: remove(claims),
		Computes: n.scopes(pods), Volumes: n.scopes(claims), Bystander: n.bystander, CheckNetwork: n.wantDenyAll,
	})
}

// freeze needs the pod's node to be this machine. A guest's argument names its fleet and its scope, so no other process has it.
func (n namespace) freeze(t *testing.T, s *providertest.Session) {
	command := n.pod(t, n.nameOf(t, s.Scope())).Spec.Containers[0].Command
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	check(t, err)
	for _, path := range paths {
		if argv, _ := os.ReadFile(path); string(argv) == strings.Join(command, "\x00")+"\x00" {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			check(t, err)
			check(t, syscall.Kill(pid, syscall.SIGSTOP))
			return
		}
	}
	t.Fatal("the session's guest is not a process of this machine, so it cannot be frozen")
}

func (n namespace) scopes(collection string) func(*testing.T, *providertest.Fleet) []wire.Digest {
	return func(t *testing.T, _ *providertest.Fleet) (scopes []wire.Digest) {
		for _, object := range n.list(t, collection) {
			if scope, _ := hex.DecodeString(object.Annotations[annotationScope]); len(scope) == len(wire.Digest{}) {
				scopes = append(scopes, wire.Digest(scope))
			}
		}
		return scopes
	}
}

// bystander is named and marked as another fleet's sandbox is.
func (n namespace) bystander(t *testing.T, _ *providertest.Fleet) func() {
	scope := wire.IDDigest(randomName()).String()
	name := "sandyard-" + scope[:32]
	t.Cleanup(func() { n.delete(t, pods, name) })
	return n.startForeignPod(t, name, fmt.Sprintf("labels: {%s: another}, annotations: {%s: %q}", labelOwner, annotationScope, scope))
}

// wantDenyAll reads the policy back. That it holds is tested apart.
func (n namespace) wantDenyAll(t *testing.T, s *providertest.Session) {
	pod := n.pod(t, n.nameOf(t, s.Scope()))
	var policy networkingv1.NetworkPolicy
	n.get(t, policies, "sandyard-fleet-"+pod.Labels[labelOwner], &policy)
	if len(pod.OwnerReferences) == 0 {
		t.Error("the pod has no owner, so EKS would apply no policy to it")
	}
	spec := policy.Spec
	selector, err := metav1.LabelSelectorAsSelector(&spec.PodSelector)
	check(t, err)
	if selector.Empty() || !selector.Matches(labels.Set(pod.Labels)) || fmt.Sprint(spec.PolicyTypes) != "[Ingress Egress]" || len(spec.Ingress)+len(spec.Egress) > 0 {
		t.Errorf("the policy is %+v, want one that denies all to a pod with the labels %v", spec, pod.Labels)
	}
}
