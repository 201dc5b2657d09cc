//go:build images

package images

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestBusybox_RunsFromAnIndex(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	changes := testimage.Files(t, testimage.File{Name: "bin/.wh.vi"}, testimage.File{Name: "srv/task", Body: "solve it\n"})
	busybox := r.push(t, "tasks/busybox",
		testimage.Image{Platform: "linux/s390x", Layers: []testimage.Layer{changes}},
		testimage.Image{Layers: []testimage.Layer{root(t, "busybox"), changes}, Compression: "zstd", WorkingDir: "/srv", Env: []string{"LEVEL=3"}})
	for policy, want := range map[string]string{"writable_root: false": "agent\n", "writable_root: true": "root\nwritten\n"} {
		f := providertest.NewFleet(t, bin, r.config(t, policy, ""))
		f.Submit(t, "run", "--image", busybox.Tagged, "--", "cat task; echo $LEVEL; test ! -e /bin/vi").Want(0, "solve it\n3\n")
		f.Submit(t, "run", "--", "id -un; if touch /bin/new; then echo written; fi").Want(0, want)
		f.Submit(t, "run", "--context", "c", "--", "cd /bin; v=1").Want(0, "")
		f.Submit(t, "run", "--context", "c", "--timeout", "1s", "--", "while :; do :; done").WantStatus(124)
		f.Submit(t, "run", "--context", "c", "--", "echo $PWD $v").Want(0, "/bin 1\n")
	}
}

func TestNoShell_RunsAnArgvAndFileOperations(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	bare := r.push(t, "bare", testimage.Image{Compression: "gzip", Layers: []testimage.Layer{testimage.Programs(t, "cat")}})
	f := providertest.NewFleet(t, bin, r.config(t, "", ""))
	local := filepath.Join(t.TempDir(), "note")
	check(t, os.WriteFile(local, []byte("hello\n"), 0o600))
	f.Submit(t, "put", "--image", bare.Pinned, local, "note").WantStatus(0)
	f.Submit(t, "run", "--", "cat", "note").Want(0, "hello\n")
	f.Submit(t, "get", "note", "-").Want(0, "hello\n")
	f.Submit(t, "run", "--", "cat note | cat").WantStatus(127).WantInStderr("/bin/sh")
}

func TestRefusals_EachHaveTheirOwnError(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	foreign := r.push(t, "foreign", testimage.Image{Platform: "linux/s390x", Layers: []testimage.Layer{testimage.Files(t)}})
	f := providertest.NewFleet(t, bin, r.config(t, "", ""))
	refused := func(session, image string, words ...string) {
		t.Helper()
		f.Submit(t, "run", "--session", session, "--image", image, "--", "true").WantStatus(125).WantInStderr(words...)
	}
	refused("missing", r.host+"/missing", "not_found", r.host+"/missing")
	refused("foreign", foreign.Tagged, "capability_unsupported", "linux/s390x")
	f.Configure(t, "profiles: {default: {policy: {images: ['"+r.host+"/*']}}}")
	refused("anonymous", foreign.Tagged, "permission_denied", "login")
}
