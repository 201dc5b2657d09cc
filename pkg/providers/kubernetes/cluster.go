package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for a kubeconfig's auth-provider
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/sandyard-project/sandyard/internal/common/version"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// requestTimeout bounds one request to the API server.
const requestTimeout = 15 * time.Second

// A cluster is the API server, as one identity sees it. The typed clients are
// not used, since they would link every API group into the worker.
type cluster struct {
	config *rest.Config
	client *rest.RESTClient
	// namespace is where new sandboxes go.
	namespace string
	// user is nil for the worker itself.
	user *providers.Identity
}

// client-go would otherwise write its own format into the worker's log.
var silenceKlog = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

// reachCluster returns a cluster that has answered, and has accepted the worker's credentials.
func reachCluster(ctx context.Context, k keys) (*cluster, error) {
	silenceKlog()
	config, namespace, err := loadConfig(k)
	if err != nil {
		return nil, err
	}
	if !validLabel.MatchString(namespace) {
		return nil, fmt.Errorf("%.80q cannot be the name of a namespace", namespace)
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.Unversioned) // for the Status of an error
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.WarningHandler = "sandyard/"+version.String(), rest.NoWarnings{}
	config.QPS, config.Burst = 500, 1000 // each pod that is starting is polled
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &cluster{config: config, client: client, namespace: namespace}
	if err := c.do(ctx, client.Get().AbsPath("/api"), nil); err != nil {
		return nil, fmt.Errorf("reach the cluster at %s: %w", config.Host, err)
	}
	return c, nil
}

// loadConfig never reads ~/.kube/config unasked: its current context is
// whichever cluster someone last worked on.
func loadConfig(k keys) (config *rest.Config, namespace string, err error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: k.Kubeconfig, Precedence: filepath.SplitList(os.Getenv("KUBECONFIG"))}
	if k.Kubeconfig == "" && k.Context == "" && len(rules.Precedence) == 0 {
		return inClusterConfig(k)
	}
	file, err := rules.Load()
	if err == nil && clientcmdapi.IsConfigEmpty(file) {
		err = errors.New("it is missing or empty; set kubeconfig or $KUBECONFIG")
	}
	if err != nil {
		return nil, "", fmt.Errorf("read the kubeconfig: %w", err)
	}
	chosen := clientcmd.NewNonInteractiveClientConfig(*file, k.Context, &clientcmd.ConfigOverrides{}, rules)
	if config, err = chosen.ClientConfig(); err == nil {
		namespace, _, err = chosen.Namespace()
	}
	if err != nil {
		return nil, "", fmt.Errorf("read the kubeconfig: %w", err)
	}
	return config, cmp.Or(k.Namespace, namespace), nil
}

func inClusterConfig(k keys) (config *rest.Config, namespace string, err error) {
	config, err = rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, "", errors.New("no cluster is named; set kubeconfig or $KUBECONFIG, or run the worker in a pod")
	} else if err != nil || k.Namespace != "" {
		return config, k.Namespace, err
	}
	own, err := os.ReadFile(filepath.Join(filepath.Dir(config.BearerTokenFile), "namespace"))
	return config, string(own), err
}
