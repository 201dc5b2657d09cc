//go:build docker

package docker

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	providertest.Run(t, backend("", runcClaims()))
}

func runcClaims() wire.Capabilities {
	claims := providertest.GuestClaims(wire.IsolationContainer, wire.LimitMemory, wire.LimitCPU, wire.LimitPids, wire.LimitDisk, wire.LimitNetwork)
	claims.Transparent, claims.Snapshots = true, true
	return claims
}

// only selects the checks whose names have one of the prefixes, or all of them with SANDYARD_TEST_ALL=1.
func only(prefixes ...string) func(check string) bool {
	return func(check string) bool {
		return os.Getenv("SANDYARD_TEST_ALL") != "" ||
			slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(check, prefix) })
	}
}

func TestConformance_GVisor(t *testing.T) {
	t.Parallel()
	b := backend("\nruntime: runsc", providertest.GuestClaims(wire.IsolationGVisor, wire.LimitMemory, wire.LimitCPU, wire.LimitDisk, wire.LimitNetwork))
	b.Parallel = runtime.NumCPU() // each sandbox keeps a core busy, so more at once only time out
	b.Select = only("Isolation/", "Limits/", "Timeouts/", "Egress/", "Recovery/")
	providertest.Run(t, b)
}

func backend(keys string, claims wire.Capabilities) providertest.Backend {
	anyScope := filters.NewArgs(filters.Arg("label", "sandyard.dev/scope"))
	return providertest.Backend{
		Bin: bin, Type: "docker", Claims: claims, KeepsTemp: true,
		Block: "image: " + baseImage + "\nlanguage_runtimes: {python: [python3], bash: [bash]}" + keys,

		Freeze: func(t *testing.T, s *providertest.Session) {
			check(t, engine.ContainerPause(t.Context(), containerOf(t, s).ID))
		},
		RemoveCompute: func(t *testing.T, s *providertest.Session) {
			check(t, engine.ContainerRemove(t.Context(), containerOf(t, s).ID, container.RemoveOptions{Force: true}))
		},
		RemoveVolume: func(t *testing.T, s *providertest.Session) {
			for _, v := range volumes(t, label("scope", s.Scope().String())) {
				check(t, engine.VolumeRemove(t.Context(), v.Name, false))
			}
		},
		Computes: func(t *testing.T, _ *providertest.Fleet) (scopes []wire.Digest) {
			for _, c := range containers(t, anyScope) {
				scopes = append(scopes, scopeIn(c.Labels))
			}
			return scopes
		},
		Volumes: func(t *testing.T, _ *providertest.Fleet) (scopes []wire.Digest) {
			for _, v := range volumes(t, anyScope) {
				if v.Options["o"] != "bind" { // a view holds nothing
					scopes = append(scopes, scopeIn(v.Labels))
				}
			}
			return scopes
		},
		CPUTime: func(t *testing.T, s *providertest.Session) time.Duration {
			reply, err := engine.ContainerStatsOneShot(t.Context(), containerOf(t, s).ID)
			check(t, err)
			defer reply.Body.Close()
			var stats container.StatsResponse
			check(t, json.NewDecoder(reply.Body).Decode(&stats))
			return time.Duration(stats.CPUStats.CPUUsage.TotalUsage)
		},
		Bystander: func(t *testing.T, _ *providertest.Fleet) func() {
			id := startStranger(t, pauseImage, map[string]string{"sandyard.dev/owner": "another-node", "sandyard.dev/scope": wire.Digest{1}.String()})
			return func() {
				if c, err := engine.ContainerInspect(t.Context(), id); err != nil || !c.State.Running {
					t.Errorf("another node's container was touched (%v)", err)
				}
			}
		},
	}
}

func scopeIn(labels map[string]string) (scope wire.Digest) {
	digits, _ := hex.DecodeString(labels["sandyard.dev/scope"])
	copy(scope[:], digits)
	return scope
}
