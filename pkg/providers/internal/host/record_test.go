package host_test

import (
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

		// The guests of the last release have no copy.
		must(t, os.Remove(filepath.Join(folder, "guest.copy.json")))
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
