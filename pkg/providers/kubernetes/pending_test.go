package kubernetes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A troubledCluster is an API server whose pod runs once a trouble has passed. It is in memory, so that its time can be faked.
type troubledCluster struct {
	pod, event, refusal string
	until               time.Time
}

func (c troubledCluster) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	switch troubled := time.Now().Before(c.until); {
	case !troubled:
		fmt.Fprint(w, `{"status": {"containerStatuses": [{"name": "sandbox", "state": {"running": {}}}]}}`)
	case r.Method == http.MethodPost && c.refusal != "":
		w.WriteHeader(http.StatusConflict)
		fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 409, %s}`, c.refusal)
	case strings.HasSuffix(r.URL.Path, "/events"):
		fmt.Fprintf(w, `{"items": [{%s}]}`, c.event)
	case strings.Contains(r.URL.Path, claims.resource):
		fmt.Fprint(w, `{"metadata": {"labels": {}}}`)
	default:
		fmt.Fprintf(w, `{%s}`, c.pod)
	}
	return w.Result(), nil
}

// start returns the progress that was shown.
func (c troubledCluster) start(t *testing.T, lasts time.Duration) (progress string, err error) {
	c.until = time.Now().Add(lasts)
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	config := &rest.Config{Host: "http://cluster.invalid", Transport: c, QPS: -1}
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	api := &cluster{client: client}
	o := &opening{
		provider: &provider{cluster: api, keys: keys{Connect: routeExec}}, asUser: api, at: place{"sandboxes", "name"},
		ref: providers.Ref{Progress: func(message string) { progress += message }},
	}
	err = o.makeAndAwait(t.Context(), o.newPod(o.at, wire.Digest{}, ""))
	return progress, err
}

func TestStart_WaitsOutOnlyWhatMayPass(t *testing.T) {
	t.Parallel()
	const onNode = `"spec": {"nodeName": "node"}`
	waiting := func(reason, message string) string {
		return fmt.Sprintf(`%s, "status": {"initContainerStatuses": [{"name": "install", "state": {"waiting": {"reason": %q, "message": %q}}}]}`, onNode, reason, message)
	}
	for why, c := range map[string]struct {
		cluster troubledCluster
		passes  bool
	}{
		"no address":   {troubledCluster{pod: onNode, event: `"reason": "FailedCreatePodSandBox", "message": "no address"`}, true},
		"throttled":    {troubledCluster{event: `"reason": "ProvisioningFailed", "message": "throttled"`}, true},
		"QPS":          {troubledCluster{pod: waiting("ErrImagePull", "pull QPS exceeded")}, true},
		"Back-off":     {troubledCluster{pod: waiting("ImagePullBackOff", `Back-off pulling image "a"`)}, true},
		"quotas":       {troubledCluster{refusal: `"reason": "Conflict", "message": "Operation cannot be fulfilled on resourcequotas"`}, true},
		"exists":       {troubledCluster{refusal: `"reason": "AlreadyExists", "message": "it exists"`}, false},
		"a: not found": {troubledCluster{pod: waiting("ErrImagePull", "a: not found")}, false},
		"storageclass": {troubledCluster{event: `"reason": "ProvisioningFailed", "message": "storageclass.storage.k8s.io \"a\" not found"`}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			progress, err := c.cluster.start(t, 3*time.Second)
			if (err == nil) != c.passes || !strings.Contains(fmt.Sprint(progress, err), why) {
				t.Errorf("%s for 3 s gave %v after the progress %q, want it to start: %v", why, err, progress, c.passes)
			}
			if _, err := c.cluster.start(t, 2*retryTimeout); err == nil || !strings.Contains(err.Error(), why) {
				t.Errorf("%s for good gave %v, want it named", why, err)
			}
		})
	}
}
