package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestKeep_ALifetimeAndItsTermsOutlastTheWorker(t *testing.T) {
	t.Parallel()
	const config = "default_profile: default\nprofiles: {default: {destroy_after: 2h}, bare: {type: subprocess, policy: {strict: false}}, once: {scope: per_call}}"
	cluster := rig.NewCluster(t, binDir, 1)
	w := cluster.NewWorker().Start(config)
	c, ctx := cluster.Client(), t.Context()
	want := func(code wire.Code, action client.Action, o client.Options) {
		t.Helper()
		if result, err := c.Do(ctx, action, o); wire.CodeOf(err) != code {
			t.Fatalf("got %s, want the code %q", rawJSON(result), code)
		}
	}
	var usual client.Options
	terms := wire.Terms{Labels: map[string]string{"owner": "me"}, Narrowed: true}
	want(wire.CodeNotFound, client.Keep(time.Hour), usual)
	want(wire.CodePolicyUnenforceable, client.Create(terms, time.Hour), client.Options{Profile: "bare"})
	want(wire.CodeCapabilityUnsupported, client.Create(terms, time.Hour), client.Options{Profile: "once"})
	want("", client.Create(terms, time.Hour), usual)
	want(wire.CodeInvalidRequest, client.Create(wire.Terms{}, time.Hour), usual)
	want(wire.CodeInvalidRequest, client.Keep(3*time.Hour), usual)
	want("", client.Pause(), usual)

	w.Signal(syscall.SIGKILL)
	w.Start(config)
	want(wire.CodeInvalidRequest, client.Command("true"), usual)
	want("", client.Extend(time.Hour), usual)
	inTurn, _, err := c.Start(ctx, client.Command("echo began; sleep 600"), usual)
	check(t, err)
	providertest.Eventually(t, "the job to begin", func() bool {
		r, _, _ := inTurn.Logs(ctx, wire.Offsets{})
		return len(r.Stdout) > 0
	})
	behind, _, err := c.Start(ctx, client.Command("true"), client.Options{Existing: true})
	check(t, err)
	info, err := c.Session(ctx, usual)
	check(t, err)
	wantEqual(t, "the terms", info.Tenure.Terms, terms)

	want("", client.Keep(8*time.Second), usual) // longer than a restart takes on a busy machine
	w.Signal(syscall.SIGKILL)
	w.Start(config)
	cancelled, _ := inTurn.Wait(ctx)
	wantEqual(t, "the job that was running", cancelled.Status, wire.StatusCancelled)
	_, err = behind.Wait(ctx)
	wantEqual(t, "the one behind it", wire.CodeOf(err), wire.CodeNotFound)
	providertest.Eventually(t, "the sandbox's removal", func() bool { return len(w.Sandboxes()) == 0 })
}
