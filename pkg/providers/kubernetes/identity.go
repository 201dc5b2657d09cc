package kubernetes

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"unicode"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// as returns the cluster as a user sees it, or with nil as the worker does.
func (c *cluster) as(user *providers.Identity) (*cluster, error) {
	// HTTP would trim such a name into another, and an empty user means the worker.
	garbled := func(name string) bool {
		return name == "" || name != strings.TrimSpace(name) || strings.ContainsFunc(name, unicode.IsControl)
	}
	switch {
	case user == nil:
	case garbled(user.User) || slices.ContainsFunc(user.Groups, garbled):
		return nil, wire.Errorf(wire.CodePermissionDenied, "the name of a user or a group cannot be empty, hold control characters, or begin or end with a space")
	case slices.Contains(user.Groups, "system:masters"):
		return nil, wire.Errorf(wire.CodePermissionDenied, "no request may act as the group system:masters, which the cluster's RBAC does not govern")
	}
	view := *c
	view.user = user
	return &view, nil
}

// Authorize asks only about the use of a pod. Making one is done as the user, and checked then.
func (p *provider) Authorize(ctx context.Context, ref providers.Ref, op wire.Op) error {
	rights := []right{{"create", pods, ways[p.keys.Connect].subresource}}
	if op == wire.OpDestroy {
		rights = []right{{"delete", pods, ""}, {"delete", claims, ""}}
	}
	return p.cluster.authorize(ctx, ref.As, p.locate(ref), rights...)
}

// A right is what an RBAC rule grants.
type right struct {
	verb        string
	kind        kind
	subresource string
}

func (c *cluster) authorize(ctx context.Context, user *providers.Identity, at place, rights ...right) error {
	c, err := c.as(cmp.Or(user, &providers.Identity{})) // nobody is refused, and not taken for the worker
	if err != nil {
		return err
	}
	for _, r := range rights {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: r.verb, Resource: r.kind.resource, Subresource: r.subresource, Namespace: at.namespace, Name: at.name,
		}
		if err := c.send(ctx, c.request("POST", reviews, ""), review, review); err != nil {
			return c.explain("ask what the user may do", err)
		}
		if !review.Status.Allowed {
			return wire.Errorf(wire.CodePermissionDenied, "the cluster does not let the user %q %s %s in the namespace %s",
				user.User, r.verb, path.Join(r.kind.resource, r.subresource), at.namespace)
		}
	}
	return nil
}
