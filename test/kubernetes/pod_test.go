//go:build kubernetes

package kubernetes

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// workerRules are the ones that docs/providers/kubernetes.md gives.
const workerRules = `[
  {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, patch, create, delete]},
  {apiGroups: [""], resources: [pods/portforward, pods/exec], verbs: [get, create]},
  {apiGroups: [""], resources: [events], verbs: [list]},
  {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, create, delete]}]`

func TestThePodIsAsConfiguredAndComesAfterItsPolicy(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.grant(t, "User", "worker", workerRules)
	n.create(t, accounts, "metadata: {name: jobs}")
	box := n.session(t, keys{
		"kubeconfig": kubeconfigOf(t, "worker"), "service_account": "jobs", "pull_secrets": "[registry]", "storage_mb": "512",
		"node_selector": "{kubernetes.io/os: linux}", "tolerations": "[{key: sandboxes, operator: Exists, effect: NoSchedule}]",
	}, "policy: {memory_mb: 256, cpu: 0.5}")
	box.Want("test ! -e /var/run/secrets && ! env | grep KUBERNETES && ! touch /.sandyard/new && id -u", "1000\n")
	box.Want("df --output=size -m /dev/shm | tail -1 | xargs", "32\n")

	pod := n.pod(t, n.nameOf(t, box.Scope()))
	var claim corev1.PersistentVolumeClaim
	n.get(t, claims, pod.Name, &claim)
	spec, main := pod.Spec, pod.Spec.Containers[0]
	for _, field := range []struct {
		name      string
		got, want any
	}{
		{"service account", spec.ServiceAccountName, "jobs"},
		{"token mount", *spec.AutomountServiceAccountToken, false},
		{"service links", *spec.EnableServiceLinks, false},
		{"restart policy", spec.RestartPolicy, "Never"},
		{"pull secret", spec.ImagePullSecrets[0].Name, "registry"},
		{"node selector", spec.NodeSelector, "map[kubernetes.io/os:linux]"},
		{"toleration", slices.Contains(spec.Tolerations, corev1.Toleration{Key: "sandboxes", Operator: "Exists", Effect: "NoSchedule"}), true},
		{"guest image", spec.InitContainers[0].Image, guestImage},
		{"read-only root", *main.SecurityContext.ReadOnlyRootFilesystem, true},
		{"memory limit", main.Resources.Limits.Memory(), "256Mi"},
		{"CPU limit", main.Resources.Limits.Cpu(), "500m"},
		{"claim's size", claim.Spec.Resources.Requests.Storage(), "512Mi"},
	} {
		if fmt.Sprint(field.got) != fmt.Sprint(field.want) {
			t.Errorf("the %s is %v, want %v", field.name, field.got, field.want)
		}
	}

	// The API can list the pods as they were at the revision that made the policy.
	n.wantDenyAll(t, box)
	policy := n.policy(t)
	var before metav1.PartialObjectMetadataList
	call(t, http.MethodGet, n.path(pods)+"?resourceVersionMatch=Exact&resourceVersion="+policy.ResourceVersion, "", &before)
	if len(before.Items) > 0 {
		t.Error("the pod was there when its policy was made")
	}

	wantOutput(t, box.Do(client.Destroy(client.DestroyOptions{}), client.Options{}), "")
	n.awaitEmpty(t)
}

func TestTheTokenIsMountedOnRequest(t *testing.T) {
	t.Parallel()
	newNamespace(t).session(t, keys{"unsafe_mount_token": "true"}).Want("test -s /var/run/secrets/kubernetes.io/serviceaccount/token", "")
}

func TestAnImageNeedsNoShell(t *testing.T) {
	t.Parallel()
	box := newNamespace(t).session(t, keys{"image": quote(pauseImage)})
	box.OK(client.WriteFile("f", []byte("a\n"), 0o644))
	wantOutput(t, box.Do(client.ReadFile("f"), client.Options{}), "a\n")
	if size := box.OK(client.Argv("/.sandyard/guest", "measure", ".")); size == "" {
		t.Error("a program printed nothing")
	}
	if r := box.Do(client.Argv("sh"), client.Options{}); r.ExitCode != 127 {
		t.Errorf("got %s\nwant an image with no sh", describe(r))
	}
}

func TestAJobOutlivesTheExecRelay(t *testing.T) {
	t.Parallel()
	box := newNamespace(t).session(t, keys{"connect": "exec"})
	wantOutput(t, run(box, "echo x >> tally; pkill -KILL -xf '/.sandyard/guest relay .*' && sleep 1 && cat tally"), "x\n")

	data := bytes.Repeat([]byte("0123456789abcdef"), 1<<19)
	var echoed bytes.Buffer
	if r := box.Do(client.Command("cat"), client.Options{Stdin: bytes.NewReader(data), Stdout: &echoed}); !bytes.Equal(echoed.Bytes(), data) {
		t.Errorf("got %d of %d bytes back: %s", echoed.Len(), len(data), describe(r))
	}
}

func TestAStrangerOnTheGuestsPortGetsNothing(t *testing.T) {
	t.Parallel()
	// Were this accepted, the guest would turn the real worker away from then on.
	var hello bytes.Buffer
	check(t, stream.NewFramer(&hello, stream.MaxReplyBytes).Send(stream.Hello{Oldest: stream.OldestVersion, Newest: stream.NewestVersion, Generation: 1 << 60}, nil))
	box := newNamespace(t).session(t, nil)
	stranger := fmt.Sprintf(`
import socket
guest = socket.create_connection(("127.0.0.1", 29517), timeout=30)
guest.sendall(bytes.fromhex("%x"))
answer = guest.makefile("rb").read()
print(b"nonce" in answer, b"boot" in answer)
`, hello.Bytes())
	wantOutput(t, box.Do(client.Argv("python3", "-c", stranger), client.Options{}), "True False\n")
	box.Fleet.KillWorker(t)
	wantOutput(t, run(box, "true"), "")
}

func TestAJobWhosePodIsDeletedIsInterrupted(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"port_forward", "exec"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			box := n.session(t, keys{"connect": route}, "policy: {memory_mb: 128}")
			// An earlier kill must not make the pod's end look like another.
			run(box, `python3 -c 'data = b"x" * (512 << 20)'`)
			box.Want("true", "")
			name := n.nameOf(t, box.Scope())
			deletePod := onWrite(sync.OnceFunc(func() { n.delete(t, pods, name) }))
			r := box.Do(client.Command("echo x >> tally; echo up; sleep 60"), client.Options{Stdout: deletePod})
			if r.Status != wire.StatusInterrupted || wire.CodeOf(r.Err()) != wire.CodeSessionUnavailable {
				t.Errorf("got %s\nwant interrupted, with %s", describe(r), wire.CodeSessionUnavailable)
			}
			wantOutput(t, run(box, "cat tally"), "x\n", wire.NoticeSandboxRestarted)
		})
	}
}

func TestAClaimDeletedUnderARunningPodIsReplaced(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	box := n.session(t, nil)
	box.Want("touch old", "")
	name := n.nameOf(t, box.Scope())
	n.delete(t, claims, name)
	n.delete(t, policies, n.policy(t).Name)
	box.Fleet.KillWorker(t)
	wantOutput(t, run(box, "ls"), "", wire.NoticeSandboxRecreated)
	n.wantDenyAll(t, box)
}

func TestWhatLacksOurLabelIsLeftAlone(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	box := n.session(t, nil)
	box.Want("true", "")
	name := n.nameOf(t, box.Scope())
	n.remove(t, pods, name)
	wantUntouched := n.startForeignPod(t, name, "labels: {}")
	wantRefusal(t, run(box, "true"), wire.CodeProviderUnavailable, labelOwner)
	box.OK(client.Destroy(client.DestroyOptions{}))
	wantUntouched()
}
