package kubernetes

import (
	"context"
	"reflect"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
)

// newPolicy denies all traffic to the fleet's sandboxes in a namespace, and leaves witnesses open.
// The guest's stream comes through the kubelet, which no policy governs.
func (p *provider) newPolicy(namespace string) *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: "sandyard-fleet-" + p.owner,
			Labels: map[string]string{container.LabelOwner: p.owner, labelManagedBy: "sandyard"},
		},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{
				MatchLabels:      map[string]string{container.LabelOwner: p.owner},
				MatchExpressions: []metav1.LabelSelectorRequirement{{Key: labelSandbox, Operator: metav1.LabelSelectorOpExists}},
			},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		},
	}
}

// ensurePolicy goes as the worker, so that users need no say over the network.
// The policy outlasts every sandbox, so that the cluster knows it before a new pod starts.
func (o *opening) ensurePolicy(ctx context.Context) error {
	want := o.newPolicy(o.at.namespace)
	found, err := get[networkingv1.NetworkPolicy](ctx, o.cluster, policies, placeOf(want))
	switch {
	case err != nil:
		return o.cluster.explain("look for the network policy", err)
	case found == nil:
	case !o.owns(found):
		return errForeign(policies, placeOf(want))
	case reflect.DeepEqual(found.Spec, want.Spec):
		return nil
	default:
		err = o.cluster.delete(ctx, policies, found)
	}
	if err == nil {
		err = o.create(ctx, o.cluster, policies, want)
	}
	if apierrors.IsAlreadyExists(err) { // another sandbox's start has just made it
		return nil
	}
	return o.cluster.explain("make the network policy", err)
}
