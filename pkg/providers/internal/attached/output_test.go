package attached

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A flood prints 8 MiB at once, and as much again after a minute. It reports how long each took.
type flood chan time.Duration

func (flood) Check(context.Context, *providers.Identity) error { return nil }

func (f flood) Exec(_ context.Context, _ *providers.Identity, command Command) (int, error) {
	for _, pause := range []time.Duration{0, time.Minute} {
		time.Sleep(pause)
		began := time.Now()
		for range 256 {
			if _, err := command.Stdout.Write(make([]byte, 32<<10)); err != nil {
				return 0, err
			}
		}
		f <- time.Since(began)
	}
	return 0, nil
}

func TestOutputIsThrottledOnlyAfterTheTimeout(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		took := make(flood, 2)
		s, err := New(providers.Settings{}, took, false).Open(t.Context(), providers.Ref{})
		if err != nil {
			t.Fatal(err)
		}
		exit, err := s.Run(t.Context(), providers.Job{Request: &wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"yes"}}, Timeout: time.Second})
		if err != nil || exit.Status != wire.StatusTimedOut {
			t.Fatalf("Run = %+v, %v, want timed_out", exit, err)
		}
		if before, after := <-took, <-took; before != 0 || after != 8*time.Second {
			t.Errorf("8 MiB took %v before the timeout and %v after it, want 0s and 8s", before, after)
		}
	})
}
