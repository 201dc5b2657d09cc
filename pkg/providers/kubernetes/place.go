package kubernetes

import (
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// labelSandbox holds a sandbox's name, and marks the pods that the policy selects.
	labelSandbox   = "sandyard.dev/sandbox"
	labelManagedBy = "app.kubernetes.io/managed-by"
)

var (
	validLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	validName  = regexp.MustCompile(`^sandyard-[0-9a-f]{32}$`)
)

// A place names a sandbox's pod and claim alike.
type place struct{ namespace, name string }

func (at place) String() string { return at.namespace + "/" + at.name }

func (at place) handle() providers.Handle { return providers.Handle(at.String()) }

func placeOf(object metav1.Object) place { return place{object.GetNamespace(), object.GetName()} }

// parseHandle reports false for a handle that this provider cannot have made.
func parseHandle(handle providers.Handle) (place, bool) {
	namespace, name, _ := strings.Cut(string(handle), "/")
	return place{namespace, name}, validLabel.MatchString(namespace) && validName.MatchString(name)
}

// locate prefers the handle, so a sandbox stays with its files when the profile's namespace changes.
func (p *provider) locate(ref providers.Ref) place {
	if at, ok := parseHandle(ref.Handle); ok {
		return at
	}
	// Named after its scope, a sandbox is found again even if the worker died making it.
	return place{p.cluster.namespace, "sandyard-" + confighash.Of(struct {
		Fleet wire.PublicKey
		Scope wire.Digest
	}{p.settings.Fleet, ref.Scope})}
}

// metadata marks an object as ours. The scope is an annotation, being too long for a label.
func (p *provider) metadata(at place, scope wire.Digest) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: at.namespace, Name: at.name,
		Labels:      map[string]string{container.LabelOwner: p.owner, labelSandbox: at.name, labelManagedBy: "sandyard"},
		Annotations: map[string]string{container.LabelScope: scope.String()},
	}
}

func (p *provider) owns(object metav1.Object) bool {
	return object.GetLabels()[container.LabelOwner] == p.owner
}

func errForeign(k kind, at place) error {
	return fmt.Errorf("%s %s lacks this fleet's label %s, so it is left alone", k.resource, at, container.LabelOwner)
}
