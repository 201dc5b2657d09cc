package mcp

import (
	"context"
	"errors"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// advice says what a model should do about each kind of error.
var advice = map[wire.Code]string{
	wire.CodeInvalidRequest:        "Correct the call, and try again.",
	wire.CodePermissionDenied:      "This is the operator's policy. Do not work around it: do without, or tell the user what was denied.",
	wire.CodeCapabilityUnsupported: "This sandbox cannot do that. Use what its profile offers, or tell the user.",
	wire.CodePolicyUnenforceable:   "Only the operator can mend this. Tell the user.",
	wire.CodeUnsupportedProtocol:   "The fleet's workers are too old for this. Do without, or tell the user.",
	wire.CodeUnauthenticated:       "The server's credentials are at fault. Tell the user.",
	wire.CodeExpired:               "Nothing ran. Try again once the session's earlier jobs have ended.",
	wire.CodeTooLarge:              "Do it in smaller parts.",
	wire.CodeQuotaExceeded:         "End jobs or destroy sessions that you no longer need, or try again later.",
	wire.CodeNotFound:              "Check the name, path or id.",
	wire.CodeSessionUnavailable:    "Try again shortly. If this lasts, use new_sandbox_session, or tell the user.",
	wire.CodeProviderUnavailable:   "Try again shortly. If this lasts, tell the user.",
	wire.CodeFleetUnavailable:      "The sandbox service is out of reach. Try again shortly. If this lasts, tell the user.",
	wire.CodeInternal:              "Check what took effect before you try again. If this lasts, tell the user.",
}

// An advisedError has better advice than that of its code.
type advisedError struct {
	cause  *wire.Error
	advice string
}

func (e *advisedError) Error() string { return e.cause.Error() }
func (e *advisedError) Unwrap() error { return e.cause }

func advise(cause *wire.Error, advice string) error { return &advisedError{cause, advice} }

// explain gives an error's code, its cause, and on a second line what to do.
func explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		err = wire.Errorf(wire.CodeFleetUnavailable, "no answer came in time, so the request may or may not have taken effect")
	}
	cause := wire.AsError(err, wire.CodeInternal)
	nextStep := advice[cause.Code]
	if advised, ok := errors.AsType[*advisedError](err); ok {
		nextStep = advised.advice
	}
	return strings.TrimSpace(cut([]byte(cause.Error()), maxMessageBytes) + "\n" + nextStep)
}

func failed(err error) *sdk.CallToolResult {
	result := text(explain(err))
	result.IsError = true
	return result
}
