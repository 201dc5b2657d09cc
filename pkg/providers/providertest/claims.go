package providertest

import (
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// GuestClaims returns the Backend.Claims of a provider that runs Sandyard's guest, with Python.
func GuestClaims(isolation wire.Isolation, limits ...wire.Limit) wire.Capabilities {
	return wire.Capabilities{
		Operations: append(wire.SandboxOps(), wire.OpEdit, wire.OpLogs, wire.OpShell, wire.OpForward), Languages: []string{"python"}, Contexts: []string{"bash", "python"},
		Background: true, Collects: true, Isolation: isolation, Brokered: isolation != wire.IsolationNone, Enforces: limits,
	}
}

// LocalClaims returns the Backend.Claims of the local provider, for this user of this machine.
func LocalClaims() wire.Capabilities {
	claims := GuestClaims(wire.IsolationNamespaces, wire.LimitMemory, wire.LimitPids, wire.LimitDisk, wire.LimitNetwork, wire.LimitFSRead, wire.LimitFSWrite)
	claims.Images, claims.Transparent = true, true
	if hosttest.HasCgroups() {
		claims.Enforces = append(claims.Enforces, wire.LimitCPU)
	}
	return claims
}

func wantClaims(t *testing.T, got, want wire.Capabilities) {
	t.Helper()
	wantAll(t, "operation", got.Operations, want.Operations)
	wantAll(t, "limit", got.Enforces, want.Enforces)
	wantAll(t, "language", got.Languages, want.Languages)
	wantAll(t, "contexts of", got.Contexts, want.Contexts)
	wantAll(t, "ecosystem", got.Ecosystems, want.Ecosystems)
	if want.Isolation != "" && got.Isolation != want.Isolation {
		t.Errorf("the provider claims the isolation %q, want %q", got.Isolation, want.Isolation)
	}
	for name, missing := range map[string]bool{
		"Background": want.Background && !got.Background, "Brokered": want.Brokered && !got.Brokered,
		"Transparent": want.Transparent && !got.Transparent,
		"Images":      want.Images && !got.Images, "WritableRoot": want.WritableRoot && !got.WritableRoot,
		"Snapshots": want.Snapshots && !got.Snapshots, "Mounts": want.Mounts && !got.Mounts,
		"Collects": want.Collects && !got.Collects, "Movable": want.Movable && !got.Movable, "Attached": want.Attached && !got.Attached,
	} {
		if missing {
			t.Errorf("the provider does not claim %s", name)
		}
	}
}

func wantAll[T comparable](t *testing.T, kind string, got, want []T) {
	t.Helper()
	for _, one := range want {
		if !slices.Contains(got, one) {
			t.Errorf("the provider does not claim the %s %v", kind, one)
		}
	}
}
