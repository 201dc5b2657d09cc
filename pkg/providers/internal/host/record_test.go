package host_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
)

func TestOpen_NeverStartsASecondGuestForADamagedRecord(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		guest, boot := hosttest.Guest(t, r.settings, r.handle), r.Info().Boot
		folder := filepath.Join(r.settings.StateDir, "guests", string(r.handle))
		must(t, os.Truncate(filepath.Join(folder, "guest.json"), 10))
		r.restart(providers.Ref{})
		if r.Info().Boot != boot {
			t.Error("another guest was started")
		}

		must(t, os.Remove(r.path("../guest.copy.json")))
		if _, err := r.provider.Open(t.Context(), providers.Ref{Scope: scope}); err == nil || !strings.Contains(err.Error(), "guest.json") {
			t.Errorf("Open error = %v, want it to name the file", err)
		}
		r.wantListed(providers.Listing{Handle: r.handle, Scope: scope, Running: true})
		r.Want("echo kept > f", "")

		must(t, guest.Kill(t.Context()))
		r.restart(providers.Ref{})
		r.Want("cat f", "kept\n")
	})
}

func TestOpen_EndsAGuestWhoseFolderWasDeletedBeforeItStartsAnother(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		// A guest of the last release has no copy of its record, until a worker connects to it.
		must(t, os.RemoveAll(r.path("../guest.copy.json")))
		r.restart(providers.Ref{})
		for range 2 {
			r.Want("echo kept > f", "")
			guest := hosttest.Guest(t, r.settings, r.handle)
			must(t, os.RemoveAll(filepath.Join(r.settings.StateDir, "guests", string(r.handle))))
			r.restart(providers.Ref{})
			if guest.Running() {
				t.Error("two guests run on one volume")
				must(t, guest.Kill(t.Context()))
			}
			r.Want("cat f", "kept\n")
		}
	})
}

// Its jobs would otherwise be waited for until their backstop, and then be said to have timed out.
func TestOpen_AGuestWhoseSocketWasDeletedIsGoneAtOnce(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		guest := hosttest.Guest(t, r.settings, r.handle)
		must(t, os.RemoveAll(filepath.Join(r.settings.StateDir, "guests", string(r.handle))))
		_, err := r.provider.Open(t.Context(), providers.Ref{Scope: scope, Handle: r.handle, Existing: true})
		if !errors.Is(err, providers.ErrGone) || guest.Running() {
			t.Errorf("Open error = %v with the guest running: %v; want it gone", err, guest.Running())
		}
	})
}
