// Package providertest checks that a provider keeps Sandyard's promises, as an
// agent meets them: through real programs, a real queue and real sandboxes.
//
//	func TestConformance(t *testing.T) {
//		providertest.Run(t, providertest.Backend{Bin: "../bin", Type: "mine", Block: "image: base", Freeze: freeze})
//	}
//
// What is checked follows the Capabilities that the provider advertises. A limit
// that it claims must hold, and one that it does not claim must be refused.
//
// The sandboxes need Linux's /proc, the usual shell tools and Python. A check
// that needs git is skipped without it, or fails if $CI is true.
//
// Fleet, Session and Process are the suite's fixtures, and serve other tests too.
package providertest

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A Backend says how to reach the provider under test.
type Backend struct {
	// Bin is the folder of the worker, guest and submit programs. The worker may be your own.
	Bin string
	// Type is a profile's type, and Block the YAML of the block of that name, not indented.
	Type, Block string
	// Env holds NAME=VALUE pairs for the worker.
	Env []string

	// Freeze suspends the guest of a session's running sandbox, from outside. It is required.
	Freeze func(t *testing.T, s *Session)
}

// Run runs the suite as parallel subtests, on local fleets of its own.
func Run(t *testing.T, b Backend) {
	t.Helper()
	if b.Bin == "" || b.Type == "" || b.Freeze == nil {
		t.Fatal("a Backend needs Bin, Type and Freeze")
	}
	s := &suite{Backend: b, readable: sharedFolder(t), writable: sharedFolder(t)}
	s.fleet = s.newFleet(t, map[string]string{
		"default":   "",
		"drowsy":    "idle_timeout: 2s",
		limitMemory: "policy: {memory_mb: 128}",
		limitCPU:    "policy: {cpu: 0.5}",
		limitPids:   "policy: {pids: 64}",
		limitDisk:   "policy: {disk_mb: 64}",
		limitNet:    "policy: {network_egress: deny}",
		limitRead:   fmt.Sprintf("policy: {fs_allow_read: [%q]}", s.readable),
		limitWrite:  fmt.Sprintf("policy: {fs_allow_write: [%q]}", s.writable),
	})
	s.fleet.Client(t)

	for _, topic := range []struct {
		name   string
		checks checks
	}{
		{"Recovery", recoveryChecks},
		{"Timeouts", timeoutChecks},
		{"Files", fileChecks},
		{"Output", outputChecks},
		{"Programs", programChecks},
		{"Limits", limitChecks},
		{"Isolation", isolationChecks},
	} {
		for _, name := range slices.Sorted(maps.Keys(topic.checks)) {
			t.Run(topic.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				topic.checks[name](s, t)
			})
		}
	}
}

// checks are named for the promise that each tests.
type checks map[string]func(*suite, *testing.T)

type suite struct {
	Backend
	// fleet is shared by the checks that leave the worker alone.
	fleet *Fleet
	// Host folders that the profiles limitRead and limitWrite share.
	readable, writable string
}

// canary is in the environment of every worker, and must reach no job.
const canary = "SANDYARD_TEST_CANARY"

// newFleet takes each profile's name, and a line of YAML with its settings.
func (s *suite) newFleet(t *testing.T, profiles map[string]string) *Fleet {
	config := "profiles:\n"
	for name, settings := range profiles {
		config += fmt.Sprintf("  %s:\n    type: %s\n    %s\n", name, s.Type, settings)
		if s.Block != "" {
			config += fmt.Sprintf("    %s:\n      %s\n", s.Type, strings.ReplaceAll(s.Block, "\n", "\n      "))
		}
	}
	return NewFleet(t, s.Bin, config, append([]string{canary + "=sings"}, s.Env...)...)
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
