package host_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func awaitLost(t *testing.T, s providers.Sandbox) {
	t.Helper()
	select {
	case <-s.Lost():
	case <-time.After(hosttest.WaitTimeout):
		t.Fatal("the connection was not lost")
	}
}

func (r *rig) wantOpenError(ref providers.Ref, want error) {
	r.t.Helper()
	ref.Scope, ref.Handle = scope, r.handle
	if _, err := r.provider.Open(r.t.Context(), ref); !errors.Is(err, want) {
		r.t.Errorf("Open(%+v) error = %v, want %v", ref, err, want)
	}
}

func (r *rig) wantListed(want ...providers.Listing) {
	r.t.Helper()
	if got, err := r.provider.List(r.t.Context()); err != nil || !slices.Equal(got, want) {
		r.t.Errorf("List = %+v, %v, want %+v", got, err, want)
	}
}

func TestOpen_OnlyTheNewestGenerationDrivesASandbox(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		for range 2 { // a higher generation, then an equal one
			old := r.Box
			r.restart(providers.Ref{Generation: 5})
			awaitLost(t, old)
			if got, want := r.Info().Boot, old.Info().Boot; got != want {
				t.Errorf("Boot = %s, want %s", got, want)
			}
		}
		r.wantOpenError(providers.Ref{Generation: 4}, providers.ErrSuperseded)
		r.settings.Env = map[string]string{"OTHER": "settings"}
		r.provider = hosttest.Provider(t, r.factory, r.settings)
		r.wantOpenError(providers.Ref{Generation: 4}, providers.ErrSuperseded)
		r.Want("echo still here", "still here\n")
	})
}

func TestOpen_ReplacesComputeWhoseSettingsDiffer(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Want("echo kept > f; echo kept > ~/f", "")
		before := r.Info()
		r.settings.Limits.Pids = 100
		if r.restart(providers.Ref{Existing: true}); r.Info().Boot != before.Boot {
			t.Error("Existing replaced the compute")
		}
		if r.restart(providers.Ref{}); r.Info().Boot == before.Boot || r.Info().Created || !before.Created {
			t.Errorf("Info = %+v after %+v, want a new boot on the old volume", r.Info(), before)
		}
		r.Want("cat f ~/f", "kept\nkept\n")
	})
}

func TestOpen_RemakesADeletedVolume(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		old := hosttest.Guest(t, r.settings, r.handle)
		must(t, os.RemoveAll(r.path("..")))
		awaitLost(t, r)
		if r.restart(providers.Ref{}); !r.Info().Created || old.Running() {
			t.Errorf("Info = %+v with the old guest running: %v, want a new volume and guest", r.Info(), old.Running())
		}
		r.Want("touch f", "")
	})
}

func TestOpen_ReportsAFrozenGuest(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		guest := hosttest.Guest(t, r.settings, r.handle)
		must(t, syscall.Kill(guest.Pid, syscall.SIGSTOP))
		// This is more than the socket holds, so Run is stuck in a write.
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, err := r.Run(ctx, hosttest.Command(strings.Repeat(" ", wire.MaxSourceBytes))); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Run error = %v, want %v", err, context.DeadlineExceeded)
		}
		r.wantOpenError(providers.Ref{Generation: 9}, providers.ErrUnresponsive)

		// The attempt that gave up counts for nothing when the guest thaws.
		must(t, syscall.Kill(guest.Pid, syscall.SIGCONT))
		r.restart(providers.Ref{Existing: true, Generation: 1})
		r.Want("echo thawed", "thawed\n")
	})
}

func TestStop_KeepsTheVolume(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Want("echo kept > f", "")
		r.wantListed(providers.Listing{Handle: r.handle, Scope: scope, Running: true})
		for range 2 {
			must(t, r.provider.Stop(t.Context(), r.handle))
		}
		awaitLost(t, r)
		r.wantListed(providers.Listing{Handle: r.handle, Scope: scope})
		r.wantOpenError(providers.Ref{Existing: true}, providers.ErrGone)
		r.restart(providers.Ref{})
		r.Want("cat f", "kept\n")
	})
}

func TestStop_SparesAProcessThatHasTheGuestsPid(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		must(t, r.provider.Stop(t.Context(), r.handle))
		bystander := exec.Command("sleep", "600")
		must(t, bystander.Start())
		t.Cleanup(func() { _, _ = bystander.Process.Kill(), bystander.Wait() })
		id, err := process.Identify(bystander.Process.Pid)
		must(t, err)

		for _, stale := range []process.Identity{{Pid: id.Pid, Started: id.Started - 1, Boot: id.Boot}, {Pid: id.Pid, Started: id.Started, Boot: "earlier"}} {
			dir := filepath.Join(r.settings.StateDir, "guests", string(r.handle))
			record, _ := json.Marshal(map[string]any{"guest": stale, "family": process.NewFamily()})
			must(t, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "guest.json"), record, 0o600)))
			r.wantOpenError(providers.Ref{Existing: true}, providers.ErrGone)
			must(t, r.provider.Stop(t.Context(), r.handle))
			if !id.Running() {
				t.Fatalf("stopping %+v killed %+v", stale, id)
			}
		}
	})
}

func TestDestroy_RemovesAllAndOnlyTheSandbox(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Want("mkdir -p a/b ~/c && touch a/b/f && chmod 0 a/b a ~/c ~ .", "")
		for _, handle := range []providers.Handle{"", "..", "../volumes"} {
			must(t, r.provider.Destroy(t.Context(), handle))
		}
		r.wantListed(providers.Listing{Handle: r.handle, Scope: scope, Running: true})
		for range 2 {
			must(t, r.provider.Destroy(t.Context(), r.handle))
		}
		r.wantListed()
	})
}

func TestStop_KeepsTemporaryFilesButNotThoseOfRunningCode(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Abandon(code("bash", `echo kept > "$TMPDIR/f"; echo go; sleep 600`))
		must(t, r.provider.Stop(t.Context(), r.handle))
		r.restart(providers.Ref{})
		r.Want(`cd "$TMPDIR"; ls -A; cat f`, "f\nkept\n")
	})
}
