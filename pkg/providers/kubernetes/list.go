package kubernetes

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// List looks in the profile's namespace, so that the worker needs no rights
// beyond it. Any pod counts as running, since even one that has ended needs removing.
func (p *provider) List(ctx context.Context) ([]providers.Listing, error) {
	found := map[providers.Handle]providers.Listing{}
	for _, k := range []kind{claims, pods} { // a pod has the last word
		objects, err := list[metav1.PartialObjectMetadata](ctx, p.cluster, k, p.cluster.namespace, "labelSelector", container.LabelOwner+"="+p.owner)
		if err != nil {
			return nil, p.cluster.explain("list "+k.resource, err)
		}
		for _, object := range objects {
			handle := placeOf(&object).handle()
			scope, err := hex.DecodeString(object.Annotations[container.LabelScope])
			if err == nil && len(scope) == len(wire.Digest{}) && object.DeletionTimestamp == nil {
				found[handle] = providers.Listing{Handle: handle, Scope: wire.Digest(scope), Running: k == pods}
			}
		}
	}
	return slices.Collect(maps.Values(found)), nil
}
