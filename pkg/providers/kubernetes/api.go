package kubernetes

import (
	"context"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/poll"
)

// A kind is a collection of the API.
type kind struct{ root, resource string }

var (
	pods     = kind{"/api/v1", "pods"}
	claims   = kind{"/api/v1", "persistentvolumeclaims"}
	events   = kind{"/api/v1", "events"}
	policies = kind{"/apis/networking.k8s.io/v1", "networkpolicies"}
	reviews  = kind{"/apis/authorization.k8s.io/v1", "selfsubjectaccessreviews"}
)

func (c *cluster) request(verb string, k kind, namespace string) *rest.Request {
	return c.client.Verb(verb).AbsPath(k.root).NamespaceIfScoped(namespace, namespace != "").Resource(k.resource)
}

// do sends a request as the cluster's user, and decodes the answer unless into is nil.
func (c *cluster) do(ctx context.Context, r *rest.Request, into any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if c.user != nil {
		r.SetHeader(transport.ImpersonateUserHeader, c.user.User).SetHeader(transport.ImpersonateGroupHeader, c.user.Groups...)
	}
	result := r.MaxRetries(2).Do(ctx) // each takes a second, and an outage should be reported soon
	if err := result.Error(); err != nil || into == nil {
		return err
	}
	body, _ := result.Raw() // its error is the one above
	return json.Unmarshal(body, into)
}

func (c *cluster) send(ctx context.Context, r *rest.Request, body, into any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return c.do(ctx, r.SetHeader("Content-Type", "application/json").Body(encoded), into)
}

// get returns nil if there is no such object.
func get[T any](ctx context.Context, c *cluster, k kind, at place) (*T, error) {
	object := new(T)
	err := c.do(ctx, c.request("GET", k, at.namespace).Name(at.name), object)
	if isMissing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}

// list takes a labelSelector or a fieldSelector.
func list[T any](ctx context.Context, c *cluster, k kind, namespace, selector, value string) ([]T, error) {
	var answer struct{ Items []T }
	err := c.do(ctx, c.request("GET", k, namespace).Param(selector, value), &answer)
	return answer.Items, err
}

// create fills in what the server adds to object. It outlasts ctx, so that the
// caller learns whether there is something to clean up.
func (c *cluster) create(ctx context.Context, k kind, object metav1.Object) error {
	return c.send(context.WithoutCancel(ctx), c.request("POST", k, object.GetNamespace()), object, object)
}

// delete begins the removal of this very object, and never of a later one of the same name.
func (c *cluster) delete(ctx context.Context, k kind, object metav1.Object) error {
	if err := c.deleteVersion(ctx, k, object, nil); !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

// deleteVersion is delete, but fails with a conflict if the object has been replaced, or is not of the version given.
func (c *cluster) deleteVersion(ctx context.Context, k kind, object metav1.Object, version *string) error {
	options := metav1.NewPreconditionDeleteOptions(string(object.GetUID()))
	options.Preconditions.ResourceVersion = version
	err := c.send(ctx, c.request("DELETE", k, object.GetNamespace()).Name(object.GetName()), options, nil)
	if isMissing(err) {
		return nil
	}
	return err
}

// annotate sets an annotation of this very object, or with nil removes it, and brings object up to date.
func (c *cluster) annotate(ctx context.Context, k kind, object metav1.Object, key string, value *string) error {
	return c.annotateVersion(ctx, k, object, "", key, value)
}

// annotateVersion is annotate, but fails with a conflict if a version is given and the object is of another.
func (c *cluster) annotateVersion(ctx context.Context, k kind, object metav1.Object, version, key string, value *string) error {
	metadata := map[string]any{"uid": object.GetUID(), "annotations": map[string]*string{key: value}}
	if version != "" {
		metadata["resourceVersion"] = version
	}
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	if err != nil {
		return err
	}
	r := c.request("PATCH", k, object.GetNamespace()).Name(object.GetName())
	return c.do(ctx, r.SetHeader("Content-Type", "application/merge-patch+json").Body(patch), object)
}

// pollFor calls check until it is done or fails, less often the longer that takes.
// After the timeout it returns false, with no error.
func pollFor(ctx context.Context, timeout time.Duration, check func() (done bool, err error)) (done bool, err error) {
	began := time.Now()
	err = poll.Pace{First: 100 * time.Millisecond, Longest: 2 * time.Second, Growth: 1.05}.Until(ctx, func() (_ bool, err error) {
		done, err = check()
		return done || time.Since(began) >= timeout, err
	})
	return done, err
}
