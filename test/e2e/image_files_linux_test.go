package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestFilesInAnImage(t *testing.T) {
	t.Parallel()
	if err := layer.FindIDs(t.Context()).Lacks(); err != nil && os.Geteuid() != 0 {
		t.Skip(err)
	}
	share, up := t.TempDir(), t.TempDir()
	writeFile(t, share, "note", "the host's")
	file := writeFile(t, up, "f", "t\n")
	ref := testimage.NewRegistry(t).Push(t, "files:v1", testimage.Image{
		Layers: []testimage.Layer{testimage.Shell(t, "stat", "chown"), testimage.Files(t, testimage.File{Name: "srv/seed/f", Body: "seed\n"})}, WorkingDir: "/srv",
	})
	f := startedFleet(t, fmt.Sprintf(`default_profile: root
profiles:
  root: {local: {image: %[1]q}, policy: {writable_root: true}}
  fixed: {local: {image: %[1]q}, policy: {fs_allow_read: [%[2]q]}}`, ref.Tagged, share))

	subtest(t, f, "ARelativePathStartsInTheWorkingFolder", func(_ *testing.T, sh shell) {
		sh.submit("put", file, ".").WantStatus(0)
		sh.submit("put", up, "seed").WantStatus(0)
		sh.submit("mv", "seed", "moved").WantStatus(0)
		sh.run("cat /srv/f /srv/moved/f; ls -A /srv /workspace").Want(0, "t\nt\n/srv:\nf\nmoved\n\n/workspace:\n")
		sh.submit("get", "../srv/f", "-").Want(0, "t\n")
		sh.wantRefusal(wire.CodeInvalidRequest, "rm", ".")
	})
	subtest(t, f, "EachUserHasItsHomeAndItsRights", func(_ *testing.T, sh shell) {
		app := sh.with("--as", "app")
		sh.submit("put", file, "~/rc").WantStatus(0)
		app.submit("put", up, "~").WantStatus(0)
		sh.submit("put", file, "/home/app/f").WantStatus(0)
		sh.run("chmod 600 /root/rc; mkdir /workspace/own; chown app /workspace/own").WantStatus(0)
		app.submit("put", file, "/workspace/own/").WantStatus(0)
		sh.run("stat -c %U /root/rc /home/app/f /workspace/own/f; ls -A /workspace/own").Want(0, "root\napp\napp\nf\n")
		app.wantRefusal(wire.CodeInvalidRequest, "get", "/root/rc", "-")
		app.wantRefusal(wire.CodeInvalidRequest, "put", file, "/etc/f")
	})
	subtest(t, f, "AReadOnlyImageKeepsItsSharesOut", func(t *testing.T, sh shell) {
		sh = sh.with("--profile", "fixed")
		sh.submit("get", "seed/f", "-").Want(0, "seed\n")
		sh.submit("put", file, "~/").WantStatus(0)
		sh.run("cat /home/agent/f '"+share+"/note'").Want(0, "t\nthe host's")
		wantContains(t, sh.wantRefusal(wire.CodeInvalidRequest, "get", share+"/note", "-"), "shares from the host")
	})
}
