package worker_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const anyImage = "    policy: {images: ['*']}\n"

func pinned(name string, version int32) string {
	return fmt.Sprintf("docker.io/library/%s@sha256:%064d", name, version)
}

// movingTags returns a pull for which each look-up of a tag finds a newer image.
func movingTags() func(context.Context, providers.Ref) (string, error) {
	var version atomic.Int32
	return func(_ context.Context, ref providers.Ref) (string, error) {
		if strings.Contains(ref.Image, "@") {
			return ref.Image, nil
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(ref.Image, "docker.io/library/"), ":")
		return pinned(name, version.Add(1)), nil
	}
}

func (r *rig) wantImage(o client.Options, image string) {
	r.t.Helper()
	if got := r.want(client.Command("a"), o, wire.StatusCompleted, "").Image; got != image {
		r.t.Errorf("with %q it ran in %q, want %q", o.Image, got, image)
	}
}

func (r *rig) restart(profile string) {
	r.t.Helper()
	r.stop()
	_, r.stop = r.joinWith(profile, r.stateDir)
}

func TestImage_ASessionKeepsItsDigest(t *testing.T) {
	t.Parallel()
	r := newRig(t, anyImage, &puppet{pull: movingTags()})
	first := pinned("task", 1)
	r.wantImage(client.Options{Image: "task"}, first)
	r.restart(anyImage)
	for _, same := range []string{"", "task", "docker.io/library/task:latest", first} {
		r.wantImage(client.Options{Image: same}, first)
	}
	for _, other := range []string{"other", "task:v2", pinned("task", 2)} {
		r.want(client.Command("a"), client.Options{Image: other}, wire.StatusRefused, wire.CodeInvalidRequest)
	}
	if sessions, err := r.client.Sessions(t.Context(), "", ""); err != nil || len(sessions) != 1 || sessions[0].Image != first {
		t.Errorf("the sessions are %+v (%v), want one in %s", sessions, err, first)
	}

	r.want(client.Destroy(client.DestroyOptions{}), client.Options{}, wire.StatusCompleted, "")
	r.wantImage(client.Options{}, "")
	r.want(client.Command("a"), client.Options{Image: "task"}, wire.StatusRefused, wire.CodeInvalidRequest)
}

func TestImage_ASessionKeepsThatOfItsProfileWhenThatChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, anyImage, &puppet{pull: movingTags(), image: "docker.io/library/base:1"})
	r.wantImage(client.Options{}, pinned("base", 1))
	r.stop()
	r.puppet.image = "docker.io/library/base:2"
	r.restart(anyImage)
	r.wantImage(client.Options{Image: "base:1"}, pinned("base", 1))
	r.want(client.Command("a"), client.Options{Image: "base:2"}, wire.StatusRefused, wire.CodeInvalidRequest)
}

func TestImage_OneThatThePolicyDropsRunsNothingMore(t *testing.T) {
	t.Parallel()
	r := newRig(t, anyImage, &puppet{pull: movingTags()})
	r.wantImage(client.Options{Image: "task"}, pinned("task", 1))
	r.restart("    policy: {images: [other]}\n")
	r.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePermissionDenied)
	r.want(client.Remove("a"), client.Options{}, wire.StatusCompleted, "")
}

func TestImage_TakesNoSpare(t *testing.T) {
	t.Parallel()
	var scope atomic.Value
	r := newRig(t, anyImage+"    warm_pool: 1\n", &puppet{pull: func(_ context.Context, ref providers.Ref) (string, error) {
		scope.Store(ref.Scope)
		return pinned("task", 1), nil
	}})
	testfleet.Await(t, "a spare and a sweep", func() bool {
		return strings.Contains(r.log.String(), `"event":"pooled"`) && strings.Contains(r.log.String(), `"event":"sweep"`)
	})
	r.wantImage(client.Options{Image: "task"}, pinned("task", 1))
	if want := (wire.Address{Tenant: testfleet.Tenant, Agent: "ada", Profile: "default", Session: "default"}).Scope(wire.PerSession); scope.Load() != want {
		t.Errorf("the sandbox's scope is %v, want the session's own", scope.Load())
	}
}

func TestImage_AProviderThatIgnoresItRunsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, anyImage, &puppet{pull: func(context.Context, providers.Ref) (string, error) { return "", nil }})
	r.want(client.Command("a"), client.Options{Image: "task"}, wire.StatusRefused, wire.CodeInternal)
}

func TestImage_ASlowPullHoldsUpOnlyItsSession(t *testing.T) {
	t.Parallel()
	missing, fail := wire.Errorf(wire.CodeNotFound, "the registry has no such image"), make(chan struct{})
	r := newRig(t, anyImage+"worker: {concurrency: 1}\n", &puppet{pull: func(ctx context.Context, ref providers.Ref) (string, error) {
		ref.Progress("pulling")
		select {
		case <-fail:
		case <-ctx.Done():
		}
		return "", fmt.Errorf("start the sandbox: %w", missing)
	}})
	ctx := testfleet.Context(t)
	var told atomic.Bool
	first := make(chan error, 1)
	go func() {
		_, err := r.client.Do(ctx, client.Command("first"), client.Options{Image: "task", Progress: func(message string) { told.Store(message == "pulling") }})
		first <- err
	}()
	testfleet.Await(t, "progress", told.Load)
	r.want(client.Command("other"), client.Options{Session: "other"}, wire.StatusCompleted, "")

	// One that waits behind it counts on its image.
	second, _, err := r.client.Start(ctx, client.Command("second"), client.Options{})
	testfleet.Check(t, err)
	_, err = r.client.Jobs(ctx, client.Options{}) // answered once the worker has read all before it
	testfleet.Check(t, err)
	close(fail)
	_, err = second.Wait(ctx)
	for _, err := range []error{<-first, err} {
		if err == nil || err.Error() != missing.Error() {
			t.Errorf("got the error %v, want %v", err, missing)
		}
	}
	if slices.Contains(r.puppet.called(), "run second") {
		t.Error("the second request ran with no image")
	}
	r.wantImage(client.Options{}, "")
}

func TestWritableRoot_IsRefusedWhereItCannotBeGivenEvenIfNotStrict(t *testing.T) {
	t.Parallel()
	r := newRig(t, "    policy: {writable_root: true, strict: false}\n", &puppet{})
	r.want(client.Command("a"), client.Options{}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	r.want(client.Command("a"), client.Options{As: "root"}, wire.StatusRefused, wire.CodePolicyUnenforceable)
	r.wantCalls()
}
