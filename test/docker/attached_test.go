//go:build docker

package docker

import (
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func attachedTo(id string) string { return "environment: attached\n    attach_to: '" + id + "'" }

func TestAttachedContainerRunsCommandsAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	id := startStranger(t, baseImage, nil, "sleep", "600")
	before, err := engine.ContainerInspect(t.Context(), id)
	check(t, err)
	s := newSession(t, attachedTo(id), "language_runtimes: {python: [python3]}")

	r := s.Do(client.Command(`echo "$ITS_OWN $K $PWD"; cat >&2; exit 3`),
		client.Options{Env: map[string]string{"K": "a 'b' $c"}, Cwd: "/tmp", Stdin: strings.NewReader("input")})
	if r.ExitCode != 3 || string(r.Stdout) != "variable a 'b' $c /tmp\n" || string(r.Stderr) != "input" {
		t.Errorf("got exit code %d, stdout %q, stderr %q and %v", r.ExitCode, r.Stdout, r.Stderr, r.Err())
	}
	if r := s.Do(client.Code("python", "print(input() * 2)"), client.Options{Stdin: strings.NewReader("ab\n")}); string(r.Stdout) != "abab\n" {
		t.Errorf("Python printed %q and %q, want abab", r.Stdout, r.Stderr)
	}
	wantError(t, s.Do(client.List("."), client.Options{}), wire.StatusRefused, wire.CodeCapabilityUnsupported, "ls")

	r = s.Do(client.Command("until [ -e /tmp/go ]; do echo waiting; sleep 0.1; done; touch /tmp/lived"), client.Options{Timeout: time.Second})
	if wantNotice(t, r, wire.NoticeStillRunning); r.Status != wire.StatusTimedOut {
		t.Errorf("got %s, want timed_out", r.Status)
	}
	s.Want("touch /tmp/go; until [ -e /tmp/lived ]; do sleep 0.1; done", "")

	s.OK(client.Destroy(client.DestroyOptions{}))
	s.Fleet.Worker(t, "stop").WantStatus(0)
	after, err := engine.ContainerInspect(t.Context(), id)
	if check(t, err); !after.State.Running || after.State.StartedAt != before.State.StartedAt {
		t.Errorf("the container is %s since %s, want it running since %s", after.State.Status, after.State.StartedAt, before.State.StartedAt)
	}
}

func TestAttachedContainerIsNeverProvisioned(t *testing.T) {
	t.Parallel()
	s := newSession(t, attachedTo("sandyard-no-such-container"), "")
	wantError(t, s.Do(client.Command("true"), client.Options{}), wire.StatusRefused, wire.CodeProviderUnavailable, "sandyard-no-such-container")

	installs := providertest.NewFleet(t, bin, config(attachedTo("any")+"\n    policy: {package_install: {}}", ""))
	installs.Worker(t, "check").WantStatus(1).WantInStderr("package_install")
}

func TestDockerCannotActAsAUser(t *testing.T) {
	t.Parallel()
	fleet := providertest.NewFleet(t, bin, config("identity: {mode: user}", onImage(baseImage)))
	fleet.Submit(t, "run", "--user", "ada", "--", "true").WantStatus(125).WantInStderr(string(wire.CodePolicyUnenforceable))
}
