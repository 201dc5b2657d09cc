//go:build docker

package docker

import (
	"archive/tar"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// copiesOf returns the volumes that hold a copy of an image, or pin it.
func copiesOf(t *testing.T, imageID string) []*volume.Volume {
	return volumes(t, label("root-image", imageID))
}

// newRootRegistry also removes the copies of its images, which outlast sessions.
func newRootRegistry(t *testing.T) *testimage.Registry {
	registry := testimage.NewRegistry(t)
	t.Cleanup(func() { forget(t, registry.Host+"/*") })
	return registry
}

// forget removes the images whose names match a pattern, and their copies.
func forget(t *testing.T, pattern string) {
	all, err := engine.ImageList(context.Background(), image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", pattern))})
	check(t, err)
	for _, one := range all {
		for _, v := range copiesOf(t, one.ID) {
			check(t, engine.VolumeRemove(context.Background(), v.Name, false))
		}
		_, err := engine.ImageRemove(context.Background(), one.ID, image.RemoveOptions{Force: true})
		check(t, err)
	}
}

// ownImage has a variable that no other test's has, and so an id of its own.
func ownImage(t *testing.T, layers ...testimage.Layer) testimage.Image {
	return testimage.Image{Layers: layers, Env: []string{"MADE_FOR=" + t.Name()}}
}

// The checks that are left out do not depend on the root.
func TestConformance_WritableRoot(t *testing.T) {
	t.Parallel()
	t.Cleanup(func() { forget(t, "127.0.0.1:*/private") }) // from a registry of the suite's
	ref := newRootRegistry(t).Push(t, "python:v1", ownImage(t, testimage.Python(t)...))
	b := backend("", runcClaims())
	b.Block = fmt.Sprintf("image: %q", ref.Tagged)
	b.WritableRoot, b.Claims.WritableRoot, b.AsksRegistry = true, true, true
	b.Parallel = runtime.NumCPU() // each fleet copies the image, so more at once only time out
	b.HostOwner = func(t *testing.T, s *providertest.Session, name string) (uid, gid int) {
		archive, _, err := engine.CopyFromContainer(t.Context(), containerOf(t, s).ID, "/.sandyard/workspace/"+name)
		check(t, err)
		defer archive.Close()
		header, err := tar.NewReader(archive).Next()
		check(t, err)
		return header.Uid, header.Gid
	}
	b.Select = only("Root/", "Isolation/", "Limits/TheGuestOutlivesAFullPidTable", "Egress/AJobKeepsItsPortsAndNoMore")
	providertest.Run(t, b)
}

func TestWritableRoot_OutlastsItsContainerAndItsImage(t *testing.T) {
	t.Parallel()
	registry := newRootRegistry(t)
	shell := testimage.Shell(t, "stat", "id", "chown")
	first := registry.Push(t, "first:v1", ownImage(t, shell, testimage.Files(t, testimage.File{Name: "etc/kind", Body: "first\n", UID: 7})))
	second := registry.Push(t, "second:v1", ownImage(t, shell, testimage.Files(t, testimage.File{Name: "etc/kind", Body: "second\n"})))
	s := newSession(t, "", "image: "+first.Tagged)
	configure := func(policy, image string) {
		s.Fleet.Configure(t, config("policy: {"+policy+"}", "image: "+image))
		s.Fleet.Submit(t, "profiles").WantStatus(0)
	}
	s.Want("mkdir d; echo a > d/f; echo b > ~/g", "")
	had := containerOf(t, s).Image

	configure("writable_root: true", first.Tagged)
	s.Want("stat -c %u d/f /home/agent/g /etc/kind; echo kept > /etc/mine; echo c > d/roots", "1000\n1000\n7\n")

	// New limits and a new image, and the engine forgets the old one.
	_, err := engine.ImageRemove(t.Context(), had, image.RemoveOptions{})
	check(t, err)
	configure("writable_root: true, memory_mb: 256", second.Tagged)
	s.Want("cat /etc/kind /etc/mine", "first\nkept\n")
	other := s.Fleet.Session(t, "default")
	other.Want("cat /etc/kind; test ! -e /etc/mine", "second\n")
	other.OK(client.Destroy(client.DestroyOptions{}))

	configure("", second.Tagged)
	s.Want("id -u; cat /etc/kind; echo d >> d/f; echo e >> d/roots; echo f >> ~/g", "1000\nsecond\n")

	configure("writable_root: true", second.Tagged)
	s.Want("cat /etc/kind /etc/mine d/f d/roots", "first\nkept\na\nd\nc\ne\n")

	s.OK(client.Destroy(client.DestroyOptions{}))
	if left := copiesOf(t, had); len(left) > 0 {
		t.Errorf("%s outlasts the image and its last session", left[0].Name)
	}
}

// The engine is remote, so the copy crosses the network and the changes are measured from a container.
func TestWritableRoot_InASessionsImageOnARemoteEngine(t *testing.T) {
	t.Parallel()
	registry := newRootRegistry(t)
	own := ownImage(t, testimage.Shell(t, "head", "sleep", "id"), testimage.Files(t, testimage.File{Name: "workspace/given", Body: "by the image\n"}))
	own.User, own.WorkingDir = "33:44", "/app"
	ref := registry.Push(t, "task:v1", own)
	s := newSession(t, fmt.Sprintf(`policy: {writable_root: true, images: ["%s/*"], disk_mb: 1}`, registry.Host), fmt.Sprintf("host: %q", startRelay(t).host))
	r := s.Do(client.Command("id -u; id -g; pwd; echo $MADE_FOR; cat /workspace/given"), client.Options{Image: ref.Tagged})
	if want := "33\n44\n/app\n" + t.Name() + "\nby the image\n"; string(r.Stdout) != want || r.Image != ref.Pinned {
		t.Fatalf("got %q in %q with %v, want %q in %s", r.Stdout, r.Image, r.Err(), want, ref.Pinned)
	}

	if r := s.Do(client.WriteFile("/etc/new", []byte("x"), 0o600), client.Options{}); !strings.Contains(fmt.Sprint(r.Err()), "permission denied") {
		t.Errorf("the image's user wrote to /etc with %v, want it denied", r.Err())
	}
	check(t, s.Do(client.WriteFile("/etc/new", []byte("root's"), 0o600), client.Options{As: "root"}).Err())
	check(t, engine.ContainerRemove(t.Context(), containerOf(t, s).ID, container.RemoveOptions{Force: true}))
	if r := s.Do(client.ReadFile("/etc/new"), client.Options{As: "root"}); string(r.Stdout) != "root's" {
		t.Errorf("root read %q with %v, want its file", r.Stdout, r.Err())
	}

	r = s.Do(client.Command("head -c 3000000 /dev/zero > /large; sleep 60"), client.Options{As: "root"})
	wantError(t, r, wire.StatusFailed, wire.CodeQuotaExceeded, "disk")
}

// The image has the host's own dpkg, useradd and su, since all of Debian would take ten times as long to copy.
func TestWritableRoot_RunsAServiceFromAPackageAsItsOwnUser(t *testing.T) {
	t.Parallel()
	permit, err := filepath.Glob("/usr/lib/*/security/pam_permit.so")
	if len(permit) == 0 {
		t.Fatalf("this machine has no pam_permit.so (%v)", err)
	}
	module, err := os.ReadFile(permit[0])
	check(t, err)
	ref := newRootRegistry(t).Push(t, "dpkg:v1", ownImage(t,
		testimage.Shell(t, "dpkg", "dpkg-deb", "dpkg-split", "tar", "diff", "su", "/usr/sbin/useradd", "/sbin/start-stop-daemon"),
		testimage.Files(t,
			testimage.File{Name: "permit.so", Body: string(module)},
			testimage.File{Name: "etc/pam.d/other", Body: "auth required /permit.so\naccount required /permit.so\nsession required /permit.so\n"},
			testimage.File{Name: "usr/bin/ldconfig", Link: "true"},
			testimage.File{Name: "var/lib/dpkg/status"},
			testimage.File{Name: "p/DEBIAN/"},
			testimage.File{Name: "p/DEBIAN/control", Body: "Package: served\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n"},
			testimage.File{Name: "p/DEBIAN/postinst", Mode: 0o755, Body: "#!/bin/sh\nuseradd --system --create-home --shell /bin/sh served\n"},
			testimage.File{Name: "p/usr/bin/served", Mode: 0o755, Body: "#!/bin/sh\nid -un > ~/ready\nexec sleep 600\n"},
		)))
	s := newSession(t, "policy: {writable_root: true}", "image: "+ref.Tagged)
	r := s.Do(client.Command(`set -e; { dpkg-deb --build /p p.deb && dpkg -i p.deb; } >&2
su - served -c served >/dev/null &
until test -s /home/served/ready; do kill -0 $!; sleep 0.05; done; cat /home/served/ready`), client.Options{})
	if string(r.Stdout) != "served\n" {
		t.Fatalf("got %q with %v and %s, want the service's user", r.Stdout, r.Err(), r.Stderr)
	}

	c := containerOf(t, s)
	processes, err := engine.ContainerTop(t.Context(), c.ID, []string{"-o", "pid,uid"})
	check(t, err)
	if roots := slices.DeleteFunc(processes.Processes, func(p []string) bool { return len(p[1]) == len("2000000000") }); len(roots) != 1 {
		t.Errorf("these processes have ids of the host's: %v; want only the container's first", roots)
	}

	s.Fleet.Worker(t, "stop").WantStatus(0)
	if r := s.Do(client.Command("command -v served; id -un; cat ~/ready"), client.Options{As: "served"}); string(r.Stdout) != "/usr/bin/served\nserved\nserved\n" {
		t.Errorf("after a stop got %q with %v, want the package, its user and its file", r.Stdout, r.Err())
	}
}

func TestWritableRoot_IsRefusedWithWhatIsLacking(t *testing.T) {
	t.Parallel()
	s := newSession(t, "policy: {writable_root: true}", onImage(baseImage)+", runtime: runsc")
	wantError(t, s.Do(client.Command("true"), client.Options{As: "root"}), wire.StatusRefused, wire.CodePolicyUnenforceable, "under gVisor")
}
