package wire

import (
	"errors"
	"fmt"
	"strings"
)

// A Code says why a request was refused or failed. Codes are stable; a reader
// must tolerate ones that it does not know.
type Code string

// The error codes.
const (
	CodeInvalidRequest        Code = "invalid_request"
	CodePermissionDenied      Code = "permission_denied"      // the policy says no; audited
	CodeCapabilityUnsupported Code = "capability_unsupported" // the provider cannot; not audited
	CodePolicyUnenforceable   Code = "policy_unenforceable"
	CodeUnsupportedProtocol   Code = "unsupported_protocol"
	CodeUnauthenticated       Code = "unauthenticated"
	CodeExpired               Code = "expired"
	CodeIDConflict            Code = "id_conflict"
	CodeTooLarge              Code = "too_large"
	CodeQuotaExceeded         Code = "quota_exceeded"
	CodeNotFound              Code = "not_found"
	CodeSessionUnavailable    Code = "session_unavailable"
	CodeProviderUnavailable   Code = "provider_unavailable"
	CodeFleetUnavailable      Code = "fleet_unavailable"
	CodeLocalIO               Code = "local_io"    // the caller's own reader, writer or file failed; no worker sends it
	CodeOutputLost            Code = "output_lost" // the caller's writer lacks some of a job's output; no worker sends it
	CodeInternal              Code = "internal"
)

// An Error is a refusal or a failure. A model may read its message, so that
// names the cause and the limit or rule, and never a secret.
type Error struct {
	Code    Code   `json:"code"    msgpack:"code"`
	Message string `json:"message" msgpack:"message"`
	// Retryable says that the same request, under a new id, may succeed later.
	Retryable bool `json:"retryable" msgpack:"retryable,omitempty"`
}

// Errorf makes an Error, retryable if its code names a passing condition.
func Errorf(code Code, format string, args ...any) *Error {
	passing := code == CodeExpired || code == CodeSessionUnavailable ||
		code == CodeProviderUnavailable || code == CodeFleetUnavailable
	return &Error{Code: code, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD"), Retryable: passing}
}

// Error returns the code and the message.
func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// AsError returns the Error in err's chain, or else err's text under the
// fallback code. It returns nil for nil.
func AsError(err error, fallback Code) *Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Errorf(fallback, "%v", err)
}

// CodeOf returns the code of the Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
