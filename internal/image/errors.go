package image

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"syscall"

	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func invalid(format string, args ...any) error {
	return wire.Errorf(wire.CodeInvalidRequest, format, args...)
}

func tooLarge(format string, args ...any) error {
	return wire.Errorf(wire.CodeTooLarge, format, args...)
}

// explain gives a failure its code and its cause. It leaves out URLs, whose queries may be signed, and what the registry wrote.
func explain(err error) *wire.Error {
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known
	}
	var status int
	if answer, ok := errors.AsType[*errcode.ErrorResponse](err); ok {
		status = answer.StatusCode
	}
	failed, unreachable := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, errdef.ErrNotFound):
		return wire.Errorf(wire.CodeNotFound, "it was not found in its registry")
	case errors.Is(err, errdef.ErrSizeExceedsLimit):
		return wire.Errorf(wire.CodeTooLarge, "its manifest is larger than the limit of %d MiB", maxDocumentBytes>>20)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, errors.Is(err, auth.ErrBasicCredentialNotFound):
		return wire.Errorf(wire.CodePermissionDenied, "the registry refused the worker's login, or wants one that images.auth_file lacks; some registries also say this of a name that does not exist")
	case errors.Is(err, errAuthFile):
		return wire.Errorf(wire.CodeProviderUnavailable, "%v", errAuthFile)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return wire.Errorf(wire.CodeProviderUnavailable, "the worker's disk is full")
	case errors.Is(err, context.DeadlineExceeded):
		return wire.Errorf(wire.CodeProviderUnavailable, "the registry is too slow")
	case status != 0:
		return wire.Errorf(wire.CodeProviderUnavailable, "the registry answers %d %s", status, http.StatusText(status))
	case unreachable:
		return wire.Errorf(wire.CodeProviderUnavailable, "the registry cannot be reached: %.300v", failed.Err)
	}
	return wire.Errorf(wire.CodeProviderUnavailable, "%.300s", urlQuery.ReplaceAllString(err.Error(), "$1"))
}

var urlQuery = regexp.MustCompile(`(://[^?\s]*)\?[^"\s]*`)

// isMalformedAnswer reports whether the registry was reached and refused nothing.
func isMalformedAnswer(err error) bool {
	_, refused := errors.AsType[*errcode.ErrorResponse](err)
	_, unreachable := errors.AsType[*url.Error](err)
	return !refused && !unreachable && explain(err).Retryable
}

// isLocal reports whether one of the worker's own files failed.
func isLocal(err error) bool {
	_, local := errors.AsType[*fs.PathError](err)
	return local
}
