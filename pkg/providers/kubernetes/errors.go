package kubernetes

import (
	"errors"
	"net"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// explain gives the failure of a request its code. It returns nil for nil.
func (c *cluster) explain(step string, err error) error {
	if _, explained := errors.AsType[*wire.Error](err); explained || err == nil {
		return err
	}
	code := wire.CodeProviderUnavailable
	switch {
	case !isForbidden(err):
	case says(err, "exceeded quota"):
		code = wire.CodeQuotaExceeded
	case c.user != nil && !says(err, "cannot impersonate"): // that right is the worker's
		code = wire.CodePermissionDenied
	}
	return wire.Errorf(code, "%s: %v", step, err)
}

// says looks for any of some phrases. Quotas, impersonation and RBAC all answer
// 403, and the errors of streams have no type, so only their text tells them apart.
func says(err error, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// isMissing takes only the API server's word, since a proxy before it may answer 404 in an outage.
func isMissing(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

func isForbidden(err error) bool {
	return apierrors.IsForbidden(err) || isStreamRefused(err) && says(err, " is forbidden: ")
}

// isStreamRefused reports whether an exec or a port-forward is known never to have begun.
func isStreamRefused(err error) bool {
	network, _ := errors.AsType[*net.OpError](err)
	return network != nil && network.Op == "dial" || says(err, "unable to upgrade connection") || isNodeOutage(err)
}

// isNodeOutage may be true of a stream that was granted: the API server grants an exec before it calls the kubelet.
func isNodeOutage(err error) bool { return says(err, "error dialing backend") }

// isPortClosed recognises the runtime's answer when nothing listens in the pod, as just after it has started.
func isPortClosed(err error) bool {
	return says(err, "error forwarding port") && says(err, "connection refused")
}

// isContainerMissing recognises the kubelet's answer when it knows of an end that the API does not show yet.
func isContainerMissing(err error) bool {
	return isStreamRefused(err) && says(err, "not found", "not running", "does not exist")
}
