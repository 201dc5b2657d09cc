package kubernetes

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	corev1 "k8s.io/api/core/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func keysOf(block string) (keys, error) {
	return readKeys(providers.Settings{Decode: func(into any) error { return yaml.UnmarshalWithOptions([]byte(block), into, yaml.Strict()) }})
}

func TestKeys_LabelAndAnnotateEveryPod(t *testing.T) {
	t.Parallel()
	hashes := map[string]bool{}
	for _, team := range []string{"a", "b"} {
		k, err := keysOf("{pod_labels: {team: " + team + "}, pod_annotations: {example.com/mesh: none}}")
		if err != nil {
			t.Fatal(err)
		}
		o := &opening{provider: &provider{keys: k}, claim: &corev1.PersistentVolumeClaim{}}
		pod := o.newPod(o.at, wire.Digest{}, "")
		hashes[pod.Labels[container.LabelConfigHash]] = true
		for _, pod := range []*corev1.Pod{pod, o.newWitness()} {
			if pod.Labels["team"] != team || pod.Annotations["example.com/mesh"] != "none" {
				t.Errorf("a pod has the labels %v and the annotations %v", pod.Labels, pod.Annotations)
			}
		}
	}
	if len(hashes) != 2 {
		t.Error("a new label would not replace the pod")
	}
	for _, block := range []string{"pod_labels: {sandyard.dev/owner: a}", "pod_labels: {a: b c}", "pod_annotations: {a b: c}"} {
		key, _, _ := strings.Cut(block, ":")
		if _, err := keysOf(block); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s gave %v, want a refusal that names the key", block, err)
		}
	}
}

// It is not parallel, since the first reachCluster sets client-go's logger.
func TestReachCluster_SendsAnOIDCToken(t *testing.T) {
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 99999999999}`)) + ".c2ln"
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	err := os.WriteFile(path, fmt.Appendf(nil, `current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: %[1]q, insecure-skip-tls-verify: true}}]
users: [{name: a, user: {auth-provider: {name: oidc, config: {idp-issuer-url: %[1]q, client-id: a, id-token: %[2]q}}}}]
`, server.URL, token), 0o600)
	if err == nil {
		_, err = reachCluster(t.Context(), keys{Kubeconfig: path})
	}
	if err != nil {
		t.Fatal(err)
	}
}
