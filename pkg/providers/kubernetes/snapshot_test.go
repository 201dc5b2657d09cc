package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
)

// racedClaim serves one claim, whose serial becomes rivals just before the first patch arrives.
func racedClaim(t *testing.T, rivals string) *cluster {
	claim := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: "c", ResourceVersion: "1"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var patch metav1.PartialObjectMetadata
		if r.Method == http.MethodPatch && json.NewDecoder(r.Body).Decode(&patch) == nil {
			if claim.ResourceVersion == "1" {
				claim.ResourceVersion, claim.Annotations = "2", map[string]string{container.KeySerial: rivals}
			}
			if patch.ResourceVersion != "" && patch.ResourceVersion != claim.ResourceVersion {
				w.WriteHeader(http.StatusConflict)
				return
			}
			claim.Annotations = patch.Annotations
		}
		_ = json.NewEncoder(w).Encode(claim)
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	const config = "{current-context: c, contexts: [{name: c, context: {cluster: c, namespace: test}}], clusters: [{name: c, cluster: {server: %q}}]}"
	if err := os.WriteFile(path, fmt.Appendf(nil, config, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := reachCluster(t.Context(), keys{Kubeconfig: path})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestMarkFilled_NeverLowersTheSerial(t *testing.T) {
	t.Parallel()
	for rivals, want := range map[string]string{"9": "9", "3": "5"} {
		o := &opening{
			provider: &provider{cluster: racedClaim(t, rivals)}, at: place{"n", "c"},
			claim: &corev1.PersistentVolumeClaim{}, ref: providers.Ref{Base: &providers.Base{Serial: 5}},
		}
		if err := o.markFilled(t.Context()); err != nil {
			t.Fatal(err)
		}
		if claim, err := o.findClaim(t.Context()); err != nil || claim.Annotations[container.KeySerial] != want {
			t.Errorf("after a rival's %s the claim is %v (%v), want the serial %s", rivals, claim, err, want)
		}
	}
}
