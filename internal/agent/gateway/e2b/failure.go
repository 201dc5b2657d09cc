package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func failure(status int, format string, args ...any) error {
	return &e2bapi.Error{Code: status, Message: fmt.Sprintf(format, args...)}
}

func unsupported(option string) error {
	return failure(http.StatusBadRequest, "the gateway does not support %s", option)
}

// statuses never has 502 or 503, after which an SDK would create a sandbox again.
var statuses = map[wire.Code]int{
	wire.CodeInvalidRequest: http.StatusBadRequest, wire.CodeCapabilityUnsupported: http.StatusBadRequest, wire.CodePolicyUnenforceable: http.StatusBadRequest,
	wire.CodeTooLarge: http.StatusRequestEntityTooLarge, wire.CodeUnauthenticated: http.StatusUnauthorized, wire.CodePermissionDenied: http.StatusForbidden,
	wire.CodeNotFound: http.StatusNotFound, wire.CodeQuotaExceeded: http.StatusTooManyRequests, wire.CodeUnsupportedProtocol: http.StatusNotImplemented,
}

func asFailure(err error) *e2bapi.Error {
	if e, ok := errors.AsType[*e2bapi.Error](err); ok {
		return e
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return &e2bapi.Error{Code: http.StatusBadRequest, Message: "the request's body was cut short"}
	}
	if e, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &e2bapi.Error{Code: http.StatusRequestEntityTooLarge, Message: fmt.Sprintf("the request's body is over the limit of %d MiB", e.Limit>>20)}
	}
	return &e2bapi.Error{Code: cmp.Or(statuses[wire.CodeOf(err)], http.StatusInternalServerError), Message: err.Error()}
}

// Fail answers in the caller's protocol. A sandbox that is gone is a plain 502 in all of them.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	if e := asFailure(err); e.Code != http.StatusBadGateway && r.Header.Get("Connect-Protocol-Version") != "" {
		_ = connect.NewErrorWriter().Write(w, r, asRPCError(e))
	} else {
		_ = reply(w, e.Code, e)
	}
}
