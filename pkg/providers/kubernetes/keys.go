package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
)

// keys are a profile's kubernetes block. An empty one that readKeys gives no
// default leaves the choice to the kubeconfig or the cluster.
type keys struct {
	Kubeconfig string `yaml:"kubeconfig"`
	Context    string `yaml:"context"`
	Namespace  string `yaml:"namespace"`

	Image           string     `yaml:"image"`
	GuestImage      string     `yaml:"guest_image"`
	ImagePullPolicy pullPolicy `yaml:"image_pull_policy"`
	PullSecrets     []string   `yaml:"pull_secrets"`

	StorageClass string `yaml:"storage_class"`
	StorageMB    int64  `yaml:"storage_mb"`

	PodLabels      map[string]string `yaml:"pod_labels"`
	PodAnnotations map[string]string `yaml:"pod_annotations"`

	RuntimeClass string            `yaml:"runtime_class"`
	NodeSelector map[string]string `yaml:"node_selector"`
	Tolerations  []toleration      `yaml:"tolerations"`
	// SchedulingTimeout is how long a pod may go without a node or a volume that suits it.
	SchedulingTimeout time.Duration `yaml:"scheduling_timeout"`

	ServiceAccount   string `yaml:"service_account"`
	UnsafeMountToken bool   `yaml:"unsafe_mount_token"`

	// NetworkPolicy is the operator's word that the cluster enforces such policies. It counts only where no pod is probed.
	NetworkPolicy bool  `yaml:"network_policy"`
	Connect       route `yaml:"connect"`
}

type toleration struct {
	Key      string `yaml:"key"`
	Operator string `yaml:"operator"`
	Value    string `yaml:"value"`
	Effect   string `yaml:"effect"`
	Seconds  *int64 `yaml:"toleration_seconds"`
}

func readKeys(settings providers.Settings) (keys, error) {
	k := keys{
		Image: container.BaseImage, GuestImage: "sandyard-worker", StorageMB: 10 << 10,
		// The cluster's own default would pull an untagged image at every start.
		ImagePullPolicy: pullPolicy(corev1.PullIfNotPresent),
	}
	switch err := settings.Decode(&k); {
	case err != nil:
		return keys{}, err
	case k.Image == "" || k.GuestImage == "":
		return keys{}, errors.New("image and guest_image cannot be empty; remove the key for its default")
	case k.StorageMB <= 0 || k.StorageMB > maxMB:
		return keys{}, fmt.Errorf("storage_mb is %d; write a size from 1 to %d", k.StorageMB, maxMB)
	case k.SchedulingTimeout < 0:
		return keys{}, errors.New("scheduling_timeout cannot be negative")
	}
	if err := k.checkPodMetadata(); err != nil {
		return keys{}, err
	}
	if k.Kubeconfig != "" && !filepath.IsAbs(k.Kubeconfig) {
		k.Kubeconfig = filepath.Join(settings.ConfigDir, k.Kubeconfig)
	}
	if k.RuntimeClass != "" {
		// Port-forwarding does not reach into a runtime that has its own kernel.
		k.Connect = cmp.Or(k.Connect, routeExec)
	}
	k.Connect = cmp.Or(k.Connect, routePortForward)
	return k, nil
}

func (k *keys) checkPodMetadata() error {
	for key, entries := range map[string]map[string]string{"pod_labels": k.PodLabels, "pod_annotations": k.PodAnnotations} {
		for name := range entries {
			if strings.HasPrefix(name, "sandyard.dev/") || name == labelManagedBy {
				return fmt.Errorf("%s cannot have %.80q, which is the worker's to set", key, name)
			}
		}
	}
	return append(
		metavalidation.ValidateLabels(k.PodLabels, field.NewPath("pod_labels")),
		validation.ValidateAnnotations(k.PodAnnotations, field.NewPath("pod_annotations"))...,
	).ToAggregate()
}

type pullPolicy corev1.PullPolicy

func (p *pullPolicy) UnmarshalText(text []byte) error {
	return oneOf(p, text, pullPolicy(corev1.PullAlways), pullPolicy(corev1.PullIfNotPresent), pullPolicy(corev1.PullNever))
}

func oneOf[T ~string](into *T, text []byte, values ...T) error {
	if *into = T(text); !slices.Contains(values, *into) {
		return fmt.Errorf("%.40q is not one of %q", text, values)
	}
	return nil
}
