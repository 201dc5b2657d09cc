//go:build docker

package docker

import (
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/mount"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestContainerIsConfinedAsTheEngineSeesIt(t *testing.T) {
	t.Parallel()
	s := newSession(t, "policy: {memory_mb: 256, cpu: 0.5, pids: 100}", onImage(baseImage))
	s.Want("touch f ~/g", "")
	c := containerOf(t, s)
	host := c.HostConfig
	for promise, holds := range map[string]bool{
		"a read-only root":       host.ReadonlyRootfs,
		"no capabilities":        slices.Equal(host.CapDrop, []string{"ALL"}) && len(host.CapAdd) == 0 && !host.Privileged,
		"no new privileges":      slices.Equal(host.SecurityOpt, []string{"no-new-privileges"}),
		"a user other than root": c.Config.User == "1000:1000",
		"no network":             host.NetworkMode == "none",
		"no log of the stream":   host.LogConfig.Type == "none",
		"bounded scratch space":  host.ShmSize == 32<<20,
		"the limits":             host.Memory == 256<<20 && host.MemorySwap == host.Memory && host.NanoCPUs == 5e8 && *host.PidsLimit < 128,
		"no bind mount":          len(host.Binds) == 0 && !slices.ContainsFunc(host.Mounts, func(m mount.Mount) bool { return m.Type != mount.TypeVolume }),
	} {
		if !holds {
			t.Errorf("the container lacks %s", promise)
		}
	}
	s.Want("! touch /.sandyard/guest /.sandyard/new 2>/dev/null && ls /workspace /home/agent", "/home/agent:\ng\n\n/workspace:\nf\n")

	scope := label("scope", s.Scope().String())
	s.OK(client.Destroy(client.DestroyOptions{}))
	if c, v := containers(t, scope), volumes(t, scope); len(c)+len(v) > 0 {
		t.Errorf("a destroy left %d containers and %d volumes", len(c), len(v))
	}
}

func TestImageNeedsNoShell(t *testing.T) {
	t.Parallel()
	s := newSession(t, "", "image: "+pauseImage)
	s.OK(client.WriteFile("a/b", []byte("kept"), 0o644))
	if got := s.OK(client.ReadFile("a/b")); got != "kept" {
		t.Errorf("read %q, want what was written", got)
	}
	if r := s.Do(client.Argv("/pause"), client.Options{Timeout: 200e6}); r.Status != wire.StatusTimedOut {
		t.Errorf("the image's own program ended %s with %v, want it to run until its timeout", r.Status, r.Err())
	}
	if r := s.Do(client.Command("true"), client.Options{}); r.ExitCode != 127 || !strings.Contains(string(r.Stderr), "/bin/sh") {
		t.Errorf("a shell command got exit code %d and %q, want 127 and the shell named", r.ExitCode, r.Stderr)
	}
	wantError(t, s.Do(client.Code("python", "1"), client.Options{}), wire.StatusRefused, wire.CodeCapabilityUnsupported, "python")
}

func TestNewImageReplacesTheContainerAndKeepsTheVolume(t *testing.T) {
	t.Parallel()
	s := newSession(t, "", onImage(baseImage))
	s.Want("echo kept > f", "")
	before := containerOf(t, s)

	s.Fleet.Configure(t, config("", "image: "+pauseImage))
	s.Fleet.Submit(t, "profiles").WantStatus(0)
	r := s.Do(client.ReadFile("f"), client.Options{})
	wantNotice(t, r, wire.NoticeSandboxRestarted)
	if after := containerOf(t, s); string(r.Stdout) != "kept\n" || after.ID == before.ID || after.Image == before.Image {
		t.Errorf("read %q from container %.12s of %s; want the file, from a new container of the new image", r.Stdout, after.ID, after.Image)
	}
}

func TestStoppedSandboxKeepsItsContainer(t *testing.T) {
	t.Parallel()
	s := newSession(t, "", onImage(baseImage))
	s.Want("echo kept > ~/f", "")
	s.Fleet.Worker(t, "stop").WantStatus(0)
	stopped := containerOf(t, s)
	s.Want("cat ~/f", "kept\n")
	if woken := containerOf(t, s); stopped.State.Running || woken.ID != stopped.ID {
		t.Errorf("running after the stop: %v; the same container after waking: %v", stopped.State.Running, woken.ID == stopped.ID)
	}
}
