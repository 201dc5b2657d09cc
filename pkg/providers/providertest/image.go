package providertest

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// ImageBackend describes the local provider with an image, for this user of this machine.
func ImageBackend(bin, image string, writableRoot bool) Backend {
	b := HostBackend(bin, "local")
	b.Block, b.Claims = fmt.Sprintf("image: %q", image), LocalClaims()
	b.WritableRoot, b.Claims.WritableRoot = writableRoot, writableRoot
	if writableRoot && !hosttest.HasCgroups() {
		b.Claims.Enforces = slices.DeleteFunc(b.Claims.Enforces, func(limit wire.Limit) bool { return limit == wire.LimitPids })
	}
	return b
}

// tenantsImage leaves an image in the cache, and then has its registry want a login that the worker lacks.
func (s *suite) tenantsImage(t *testing.T) {
	registry := testimage.NewRegistry(t)
	ref := registry.Push(t, "private:v1", testimage.Image{Layers: []testimage.Layer{testimage.Programs(t, "sh")}})
	fleet := s.newFleet(t, map[string]string{"default": fmt.Sprintf("tenants: ['*']\npolicy: {images: ['%s/*']}", registry.Host)})
	run := func(session, credentials string) Outcome {
		cmd := fleet.Command("submit", "run", "--session", session, "--image", ref.Pinned, "--", "true")
		if credentials != "" {
			cmd.Env = append(cmd.Env, creds.Variable+"="+credentials)
		}
		return Start(t, cmd).Wait()
	}
	defer fleet.Submit(t, "destroy", "first") // an engine outlasts the fleet
	run("first", "").WantStatus(0)
	other := filepath.Join(t.TempDir(), "other.creds")
	Start(t, fleet.Command("yardctl", "tenants", "add", "other")).Wait().WantStatus(0)
	Start(t, fleet.Command("yardctl", "keys", "add", "--tenant", "other", "--agent", "a", "--out", other)).Wait().WantStatus(0)

	registry.RequireBasic("someone", "else")
	if !s.AsksRegistry {
		run("second", "").WantStatus(0)
	}
	run("third", other).WantStatus(125).WantInStderr(string(wire.CodePermissionDenied), "login")
}
