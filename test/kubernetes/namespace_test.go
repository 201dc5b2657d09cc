//go:build kubernetes

package kubernetes

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Collections of the API, with a place for the namespace.
const (
	pods     = "/api/v1/namespaces/%s/pods"
	claims   = "/api/v1/namespaces/%s/persistentvolumeclaims"
	quotas   = "/api/v1/namespaces/%s/resourcequotas"
	accounts = "/api/v1/namespaces/%s/serviceaccounts"
	policies = "/apis/networking.k8s.io/v1/namespaces/%s/networkpolicies"
	roles    = "/apis/rbac.authorization.k8s.io/v1/namespaces/%s/roles"
	bindings = "/apis/rbac.authorization.k8s.io/v1/namespaces/%s/rolebindings"
)

const (
	labelOwner      = "sandyard.dev/owner"
	annotationScope = "sandyard.dev/scope"
)

func loadKubeconfig(t testing.TB) *clientcmdapi.Config {
	file, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	check(t, err)
	check(t, clientcmdapi.MinifyConfig(file))
	check(t, clientcmdapi.FlattenConfig(file))
	return file
}

var adminConfig = sync.OnceValues(func() (*rest.Config, error) {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
})

// call sends YAML as the administrator, without the provider. It reports false for 404.
func call(t testing.TB, method, path, body string, into any) bool {
	t.Helper()
	config, err := adminConfig()
	check(t, err)
	client, err := rest.HTTPClientFor(config)
	check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), providertest.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, config.Host+path, strings.NewReader(body))
	check(t, err)
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := client.Do(request)
	check(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	check(t, err)
	switch {
	case response.StatusCode == http.StatusNotFound && method != http.MethodPost:
		return false
	case response.StatusCode >= http.StatusMultipleChoices:
		t.Fatalf("%s %s: %s", method, path, answer)
	case into != nil:
		check(t, json.Unmarshal(answer, into))
	}
	return true
}

// await is Eventually for a condition that costs the API server something.
func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	providertest.Eventually(t, what, func() bool {
		if done() {
			return true
		}
		time.Sleep(200 * time.Millisecond)
		return false
	})
}

// A namespace enforces the Pod Security level "restricted", and is deleted when its test ends.
type namespace string

func newNamespace(t testing.TB) namespace {
	t.Helper()
	n := namespace("sandyard-test-" + randomName())
	call(t, http.MethodPost, "/api/v1/namespaces", fmt.Sprintf("metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}", n), nil)
	t.Cleanup(func() { call(t, http.MethodDelete, "/api/v1/namespaces/"+string(n), "", nil) })
	await(t, "the default service account", func() bool { return n.get(t, accounts, "default", nil) })
	return n
}

func randomName() string { return strings.ToLower(rand.Text()[:10]) }

func (n namespace) path(collection string) string { return fmt.Sprintf(collection, n) }

func (n namespace) get(t testing.TB, collection, name string, into any) bool {
	t.Helper()
	return call(t, http.MethodGet, n.path(collection)+"/"+name, "", into)
}

func (n namespace) create(t testing.TB, collection, yaml string) {
	t.Helper()
	call(t, http.MethodPost, n.path(collection), yaml, nil)
}

func (n namespace) delete(t testing.TB, collection, name string) {
	t.Helper()
	call(t, http.MethodDelete, n.path(collection)+"/"+name, "", nil)
}

// remove returns once the object has gone.
func (n namespace) remove(t testing.TB, collection, name string) {
	t.Helper()
	n.delete(t, collection, name)
	await(t, name+" to go", func() bool { return !n.get(t, collection, name, nil) })
}

func (n namespace) list(t testing.TB, collection string) []metav1.PartialObjectMetadata {
	t.Helper()
	var list metav1.PartialObjectMetadataList
	call(t, http.MethodGet, n.path(collection), "", &list)
	return list.Items
}

// nameOf returns the name of a scope's pod and claim.
func (n namespace) nameOf(t testing.TB, scope wire.Digest) string {
	t.Helper()
	for _, claim := range n.list(t, claims) {
		if claim.Annotations[annotationScope] == scope.String() {
			return claim.Name
		}
	}
	t.Fatalf("there is no claim for the scope %v", scope)
	return ""
}

func (n namespace) pod(t testing.TB, name string) *corev1.Pod {
	t.Helper()
	var pod corev1.Pod
	if !n.get(t, pods, name, &pod) {
		t.Fatalf("there is no pod %s", name)
	}
	return &pod
}

// policy returns the one policy that the namespace must have.
func (n namespace) policy(t testing.TB) metav1.PartialObjectMetadata {
	t.Helper()
	all := n.list(t, policies)
	if len(all) != 1 {
		t.Fatalf("the policies are %+v, want one", all)
	}
	return all[0]
}

// awaitEmpty waits until nothing is left of any sandbox.
func (n namespace) awaitEmpty(t testing.TB) {
	t.Helper()
	await(t, "the namespace to be empty", func() bool {
		return len(n.list(t, pods))+len(n.list(t, claims)) == 0
	})
}

// startForeignPod starts someone else's pod, whose container is "app". It returns a check that it runs as it did.
func (n namespace) startForeignPod(t testing.TB, name, metadata string) (wantUntouched func()) {
	t.Helper()
	n.create(t, pods, fmt.Sprintf(`
metadata: {name: %s, %s}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
  - name: app
    image: %q
    command: [sleep, "3600"]
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    resources: {limits: {memory: 256Mi}, requests: {memory: 16Mi}}
`, name, metadata, baseImage))
	await(t, name+" to run", func() bool { return n.pod(t, name).Status.Phase == corev1.PodRunning })
	uid := n.pod(t, name).UID
	return func() {
		t.Helper()
		pod := n.pod(t, name)
		if pod.UID != uid || pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodRunning || pod.Status.ContainerStatuses[0].RestartCount > 0 {
			t.Errorf("the pod %s has been touched: %+v", name, pod)
		}
	}
}

// grant gives a user or a group some RBAC rules, until the binding of the returned name is deleted.
func (n namespace) grant(t testing.TB, kind, subject, rules string) (binding string) {
	t.Helper()
	name := randomName()
	n.create(t, roles, fmt.Sprintf("{metadata: {name: %s}, rules: %s}", name, rules))
	n.create(t, bindings, fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: Role, name: %[1]s}, subjects: [{kind: %s, name: %q}]}", name, kind, subject))
	return name
}
