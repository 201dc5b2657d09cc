package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestHost_APutThatIsCancelledMidwayFinishes(t *testing.T) {
	t.Parallel()
	f, dir := startedFleet(t, ""), t.TempDir()
	sh, c := newShell(t, f), f.Client(t)
	for i := 10000; i < 11000; i++ {
		writeFile(t, dir, fmt.Sprint(i), "new\n")
	}
	sh.run("mkdir d; for i in $(seq 10000 10999); do echo old > d/$i; done").WantStatus(0)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result := cancelAfter(ctx, t, c, client.Put(dir, "d"), `until read word < d/10000 && [ $word = new ]; do sleep 0.005; done`)
	wantEqual(t, "the status", result.Status, wire.StatusCompleted)
	sh.run("ls -A; cat d/* | sort -u").Want(0, "d\nnew\n")
}

// cancelAfter starts a put, cancels it once a command beside it has ended, and returns its result.
func cancelAfter(ctx context.Context, t *testing.T, c *client.Client, action client.Action, command string) *client.Result {
	t.Helper()
	watcher, _, err := c.Start(ctx, client.Command(command), client.Options{Session: t.Name(), Background: true})
	check(t, err)
	put, _, err := c.Start(ctx, action, client.Options{Session: t.Name()})
	check(t, err)
	cancelled := make(chan error, 1)
	go func() {
		_, err := watcher.Wait(ctx)
		if err == nil {
			err = put.Cancel(ctx)
		}
		cancelled <- err
	}()
	result, err := put.Wait(ctx)
	check(t, err)
	check(t, <-cancelled)
	return result
}
