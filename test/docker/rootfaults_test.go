//go:build docker

package docker

import (
	"fmt"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/volume"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestWritableRoot_LeavesNoHalfCopyOnAFullDisk(t *testing.T) {
	t.Parallel()
	image := "image: " + newRootRegistry(t).Push(t, "task:v1", ownImage(t, testimage.Shell(t))).Tagged
	s := newSession(t, "", image)
	s.Want("echo kept > f", "")

	c := containerOf(t, s)
	owner := c.Config.Labels["sandyard.dev/owner"]
	_, err := engine.VolumeCreate(t.Context(), volume.CreateOptions{
		Name:       "sandyard-" + owner + "-image-" + strings.TrimPrefix(c.Image, "sha256:"),
		Labels:     map[string]string{"sandyard.dev/owner": owner, "sandyard.dev/root-image": c.Image},
		DriverOpts: map[string]string{"type": "tmpfs", "device": "tmpfs", "o": "size=64k"},
	})
	check(t, err)
	s.Fleet.Configure(t, config("policy: {writable_root: true}", image))
	s.Fleet.Submit(t, "profiles").WantStatus(0)

	wantError(t, s.Do(client.Command("true"), client.Options{}), wire.StatusRefused, wire.CodeProviderUnavailable, "no space left")
	if left := copiesOf(t, c.Image); len(left) > 0 {
		t.Fatalf("%s is left of a copy that failed", left[0].Name)
	}
	s.Want("cat f", "kept\n")
}

func TestWritableRoot_OverItsDiskLimitLosesOnlyItsTemporaryFiles(t *testing.T) {
	t.Parallel()
	ref := newRootRegistry(t).Push(t, "task:v1", ownImage(t, testimage.Shell(t)))
	s := newSession(t, "policy: {writable_root: true, disk_mb: 1}", "image: "+ref.Tagged)
	overfill := func(first, file string) {
		t.Helper()
		r := s.Do(client.Command(fmt.Sprintf("%s && head -c 3000000 /dev/zero > %s; sleep 80", first, file)), client.Options{})
		wantError(t, r, wire.StatusFailed, wire.CodeQuotaExceeded, "disk")
	}

	overfill("mkdir /data && echo kept > /data/f", "/tmp/large")
	providertest.Eventually(t, "jobs to run again", func() bool { return s.Do(client.Command("true"), client.Options{}).Error == nil })
	s.Want("cat /data/f; test ! -e /tmp/large", "kept\n")

	// What empties /tmp is root on the host, and must not follow a link.
	overfill("rm -r /tmp && ln -s data /tmp", "/large")
	s.OK(client.Remove("/large"))
	s.Want("cat /data/f", "kept\n")
}

func TestCheck_SaysOfEachProfileWhetherItCanGiveRoot(t *testing.T) {
	t.Parallel()
	profiles := config("", onImage(baseImage)) + "  gvisor: {type: docker, docker: {runtime: runsc}}\n"
	providertest.NewFleet(t, bin, profiles).Worker(t, "check").WantStatus(0).
		WantInStdout("profile default: this host can give root", "profile gvisor: this host cannot give root")
}
