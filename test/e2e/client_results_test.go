package e2e

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A writerFunc is an io.Writer.
type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func TestClient_NoResultPassesForASuccess(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, fleetPlainConfig)
	ada, ctx := fleet.Agent("ada"), testfleet.Context(t)
	c := rawConnect(t, fleet, ada).client
	errOwn := errors.New("the caller's own error")
	want := func(t *testing.T, r *client.Result, err error, status wire.Status, code wire.Code, cause error) {
		t.Helper()
		if r.Status != status || r.ExitCode == 0 || wire.CodeOf(r.Err()) != code || cause != nil && !errors.Is(err, cause) {
			t.Errorf("got %s with ExitCode %d and the error %v; want %s, %q and the cause %v", rawJSON(r), r.ExitCode, err, status, code, cause)
		}
		wantContains(t, string(rawJSON(r)), `"exit_code":null`)
	}

	t.Run("Refused", func(t *testing.T) {
		r, err := c.Do(ctx, client.Install("", "x"), client.Options{})
		want(t, r, err, wire.StatusRefused, wire.CodePermissionDenied, nil)
		r, err = c.Do(ctx, client.Command("true"), client.Options{Session: "none", Existing: true})
		want(t, r, err, wire.StatusRefused, wire.CodeNotFound, nil)
	})
	t.Run("Pending", func(t *testing.T) {
		r, err := c.Do(ctx, client.Command("true"), client.Options{Detach: true})
		want(t, r, err, wire.StatusPending, "", nil)
	})
	t.Run("Withdrawn", func(t *testing.T) {
		o := client.Options{Session: "busy"}
		agent := rawConnect(t, fleet, ada)
		defer fleetRunning(agent, client.Command("echo up; cat"), o)("")
		task := agent.start(client.Command("true"), o)
		check(t, task.Cancel(ctx))
		r, err := task.Wait(ctx)
		want(t, r, err, wire.StatusCancelled, "", nil)
	})
	t.Run("AWriterThatFails", func(t *testing.T) {
		r, err := c.Do(ctx, client.Command("echo hi"), client.Options{Stdout: writerFunc(func([]byte) (int, error) { return 0, errOwn })})
		want(t, r, err, wire.StatusFailed, wire.CodeLocalIO, errOwn)
		wantContains(t, r.Error.Message, "completed with exit code 0")
		wantEqual(t, "stdout", string(r.Stdout), "hi\n")
	})
	t.Run("AReaderThatFails", func(t *testing.T) {
		t.Parallel() // the worker waits some seconds for the input
		r, err := c.Do(testfleet.Context(t), client.Command("cat"), client.Options{Session: "reader", Stdin: iotest.ErrReader(errOwn)})
		if r.Status != wire.StatusFailed || r.ExitCode == 0 || wire.CodeOf(err) != wire.CodeLocalIO || !errors.Is(err, errOwn) {
			t.Errorf("got %s and %v, want local_io with the reader's error", rawJSON(r), err)
		}
	})
	t.Run("AContextWithItsOwnCause", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(ctx)
		stop := writerFunc(func(p []byte) (int, error) { cancel(errOwn); return len(p), nil })
		r, err := c.Do(ctx, client.Command("echo up; sleep 300"), client.Options{Session: "context", Stdout: stop})
		want(t, r, err, wire.StatusPending, "", errOwn)
		r, err = c.Do(ctx, client.Command("true"), client.Options{})
		want(t, r, err, wire.StatusRefused, wire.CodeExpired, errOwn)
	})
	t.Run("Close", func(t *testing.T) {
		closing := rawConnect(t, fleet, ada).client
		stop := writerFunc(func(p []byte) (int, error) { closing.Close(); return len(p), nil })
		r, err := closing.Do(ctx, client.Command("echo up; sleep 300"), client.Options{Session: "close", Stdout: stop})
		want(t, r, err, wire.StatusPending, wire.CodeInvalidRequest, client.ErrClosed)
		wantContains(t, err.Error(), "client is closed", "may still run")
		task, err := closing.Task(r.Task, io.Discard, nil)
		check(t, err)

		r, err = closing.Do(ctx, client.Command("true"), client.Options{})
		want(t, r, err, wire.StatusRefused, wire.CodeInvalidRequest, client.ErrClosed)
		_, waiting := task.Wait(ctx)
		_, listing := closing.Sessions(ctx, "", "")
		for _, err := range []error{err, waiting, listing, task.Cancel(ctx)} {
			if e := wire.AsError(err, ""); e == nil || e.Retryable || !strings.Contains(e.Message, "client is closed") {
				t.Errorf("after Close, got the error %v", err)
			}
		}
	})
}
