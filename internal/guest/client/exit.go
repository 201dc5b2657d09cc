package client

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const maxMessageRunes = 1000

// guestCodes are the errors that a guest may report. Others would let it speak
// for the policy or the fleet.
var guestCodes = []wire.Code{wire.CodeInvalidRequest, wire.CodeNotFound, wire.CodeTooLarge, wire.CodeQuotaExceeded, wire.CodeInternal}

// checkExit rebuilds an Exit from the fields that its status allows.
func checkExit(e *stream.Exit) (stream.Exit, error) {
	if e == nil || e.Code < 0 || e.Code > 255 || e.Nanos < 0 {
		return stream.Exit{}, errors.New("the guest sent a malformed exit")
	}
	exit := stream.Exit{Status: e.Status, Code: e.Code, Nanos: e.Nanos, OutOfMemory: e.OutOfMemory, ResetBefore: e.ResetBefore, ResetDuring: e.ResetDuring}
	switch e.Status { //nolint:exhaustive // the default is right for any other
	case wire.StatusCompleted:
		if f := e.File; f != nil && (f.Size < 0 || f.Size > wire.MaxFileBytes || f.Mode > 0o777) {
			return stream.Exit{}, errors.New("the guest described an impossible file")
		}
		exit.File, exit.Skipped, exit.OutputCut = e.File, e.Skipped, e.OutputCut
	case wire.StatusTimedOut:
	case wire.StatusCancelled:
		exit.Unstarted = e.Unstarted
	case wire.StatusRefused, wire.StatusFailed:
		if e.Error == nil {
			return stream.Exit{}, errors.New("the guest gave no reason for a failure")
		}
		exit.Lacking, exit.Error = e.Lacking, checkError(e.Error)
	default:
		return stream.Exit{}, fmt.Errorf("the guest sent the status %.40q", e.Status)
	}
	return exit, nil
}

// checkError rebuilds a guest's error from what a guest may say.
func checkError(e *wire.Error) *wire.Error {
	checked := &wire.Error{Code: wire.CodeInternal, Message: printable(e.Message), Retryable: e.Retryable}
	if slices.Contains(guestCodes, e.Code) {
		checked.Code = e.Code
	}
	return checked
}

// printable makes text short, valid UTF-8 and safe to show on a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.*s", maxMessageRunes, text))
}
