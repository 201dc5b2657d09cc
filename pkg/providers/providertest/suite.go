// Package providertest checks that a provider keeps Sandyard's promises, as an
// agent meets them: through real programs, a real queue and real sandboxes.
//
//	func TestConformance(t *testing.T) {
//		providertest.Run(t, providertest.Backend{Bin: "../bin", Type: "mine", Block: "image: base", Freeze: freeze, ...})
//	}
//
// What is checked follows the Capabilities that the provider advertises. A limit
// that it claims must hold, and one that it does not claim must be refused.
// Backend.Claims says what it must claim.
//
// The sandboxes need Linux's /proc, the usual shell tools and Python. A check
// that needs git is skipped without it, or fails if $CI is true.
//
// Fleet, Session and Process are the suite's fixtures, and serve other tests too.
package providertest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Run runs the suite as parallel subtests, on local fleets of its own.
func Run(t *testing.T, b Backend) {
	t.Helper()
	must(t, b.validate())
	s := &suite{Backend: b, readable: sharedFolder(t), writable: sharedFolder(t)}
	if b.WritableRoot { // root is not let in as a share's owner
		must(t, os.Chmod(s.writable, 0o777))
	}
	s.fleet = s.newFleet(t, map[string]string{
		"default":   "",
		"drowsy":    "idle_timeout: 1s",
		limitMemory: "policy: {memory_mb: 128}",
		limitCPU:    "policy: {cpu: 0.2}",
		limitPids:   "policy: {pids: 64}",
		limitDisk:   diskPolicy,
		limitNet:    "policy: {network_egress: deny}",
		limitRead:   fmt.Sprintf("policy: {fs_allow_read: [%q]}", s.readable),
		limitWrite:  fmt.Sprintf("policy: {fs_allow_write: [%q]}", s.writable),
	})
	s.can = (&Session{Fleet: s.fleet, Profile: "default", t: t}).capabilities()
	wantClaims(t, s.can, b.Claims)
	timeouts, egress := timeoutChecks, egressChecks
	if !s.can.Brokered {
		egress = unbrokeredChecks
	}
	if s.can.Attached {
		timeouts = attachedTimeoutChecks
	}
	snapshots := snapshotChecks
	if !s.can.Snapshots {
		snapshots = unsnapshottedChecks
	}
	isolation, root := isolationChecks, checks{}
	if b.WritableRoot {
		isolation, root = maps.Clone(isolationChecks), rootChecks
		delete(isolation, "TheRootIsReadOnly")
		delete(isolation, "AJobHasNoPrivileges")
	}

	turns := make(chan struct{}, cmp.Or(b.Parallel, math.MaxInt32))
	for _, topic := range []struct {
		name   string
		checks checks
	}{
		{"Recovery", recoveryChecks},
		{"Lifecycle", lifecycleChecks.skipIf(s.can.Attached, "an attached environment is never made, restarted or removed")},
		{"Timeouts", timeouts},
		{"Files", fileChecks.skipIf(!slices.Contains(s.can.Operations, wire.OpPut), "the provider claims no file operations")},
		{"Output", outputChecks},
		{"Programs", programChecks},
		{"Contexts", contextChecks},
		{"Background", backgroundChecks},
		{"Snapshots", snapshots},
		{"Limits", limitChecks},
		{"Isolation", isolation},
		{"Root", root},
		{"Egress", egress},
		{"Egress", plainChecks.skipIf(!s.can.Brokered, "the provider has no broker")},
		{"Egress", transparentChecks.skipIf(!s.can.Transparent, "the provider claims a network only for programs that use the proxy")},
	} {
		for _, name := range slices.Sorted(maps.Keys(topic.checks)) {
			if b.Select != nil && !b.Select(topic.name+"/"+name) {
				continue
			}
			t.Run(topic.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				turns <- struct{}{}
				t.Cleanup(func() { <-turns }) // after the check's own, which remove its sandboxes
				topic.checks[name](s, t)
			})
		}
	}
}

// checks are named for the promise that each tests.
type checks map[string]func(*suite, *testing.T)

// skipIf is for checks of something that the provider does not claim.
func (c checks) skipIf(unclaimed bool, why string) checks {
	if !unclaimed {
		return c
	}
	skipped := checks{}
	for name := range c {
		skipped[name] = func(_ *suite, t *testing.T) { t.Skip(why) }
	}
	return skipped
}

type suite struct {
	Backend
	can wire.Capabilities
	// fleet is shared by the checks that leave the worker alone.
	fleet *Fleet
	// Host folders that the profiles limitRead and limitWrite share.
	readable, writable string
}

// canary is in the environment of every worker, and must reach no job.
const canary = "SANDYARD_TEST_CANARY"

// config takes each profile's name, and its settings as YAML that is not indented.
func (s *suite) config(profiles map[string]string) string {
	config := "profiles:\n"
	for name, settings := range profiles {
		if s.WritableRoot {
			settings = withWritableRoot(settings)
		}
		config += fmt.Sprintf("  %s:\n    type: %s\n    %s\n", name, s.Type, strings.ReplaceAll(settings, "\n", "\n    "))
		if s.AttachTo != "" {
			config += fmt.Sprintf("    environment: attached\n    attach_to: %q\n", s.AttachTo)
		}
		if s.Block != "" {
			config += fmt.Sprintf("    %s:\n      %s\n", s.Type, strings.ReplaceAll(s.Block, "\n", "\n      "))
		}
	}
	return config
}

func withWritableRoot(settings string) string {
	if before, after, found := strings.Cut(settings, "policy: {"); found {
		return before + "policy: {writable_root: true, " + after
	}
	return settings + "\npolicy: {writable_root: true}"
}

func (s *suite) newFleet(t *testing.T, profiles map[string]string, env ...string) *Fleet {
	return NewFleet(t, s.Bin, s.config(profiles), slices.Concat([]string{canary + "=sings"}, s.Env, env)...)
}

// session is in the shared fleet's default profile.
func (s *suite) session(t *testing.T) *Session { return s.fleet.Session(t, "default") }

// ownFleet is for a check that kills or measures the worker.
func (s *suite) ownFleet(t *testing.T) *Fleet { return s.newFleet(t, map[string]string{"default": ""}) }

// sharedFolder makes a host folder that holds the file "note".
func sharedFolder(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "note"), []byte("from the host\n"), 0o644))
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
