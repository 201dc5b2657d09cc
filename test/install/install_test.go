//go:build install

// Package install runs the main job from each way of getting Sandyard, outside the checkout.
package install

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

const module = "github.com/sandyard-project/sandyard"

var repository, _ = filepath.Abs("../..")

// run has no deadline of its own, since a first build takes minutes.
func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// freshClone copies what git would commit, so that nothing that was built or ignored can help.
func freshClone(t *testing.T) string {
	t.Helper()
	clone := t.TempDir()
	run(t, repository, "sh", "-c", `git ls-files -co --exclude-standard | tar -cf - -T - | tar -xf - -C "$0"`, clone)
	return clone
}

// wantMainJob runs the demo, which checks each of its steps, with only these programs and the system's.
func wantMainJob(t *testing.T, demo, bin string) {
	t.Helper()
	output := run(t, t.TempDir(), "env", "-i", "PATH=/usr/bin:/bin", "SANDYARD_BIN="+bin, "sh", demo)
	if want := "interfaces: ['lo']"; !strings.Contains(output, want) {
		t.Errorf("the demo printed:\n%s\nwant %q in it", output, want)
	}
}

func wantVersion(t *testing.T, bin, want string) {
	t.Helper()
	for _, program := range []string{"submit", "worker", "yardctl", "gateway"} {
		if got := run(t, bin, "./"+program, "--version"); got != want+"\n" {
			t.Errorf("%s --version = %q, want %q", program, got, want)
		}
	}
}

func wantStatic(t *testing.T, path string, machine elf.Machine) {
	t.Helper()
	program, err := elf.Open(path)
	testfleet.Check(t, err)
	defer program.Close()
	dynamic := slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if dynamic || program.Machine != machine {
		t.Errorf("%s is for %v, dynamic: %v; want a static program for %v", path, program.Machine, dynamic, machine)
	}
}

func TestMakeInstall_NeedsNoCheckoutAfterwards(t *testing.T) {
	clone, prefix := freshClone(t), filepath.Join(t.TempDir(), "a prefix")
	run(t, clone, "make", "install", "PREFIX="+prefix, "VERSION=v1.2.3")
	testfleet.Check(t, os.RemoveAll(clone))

	bin := filepath.Join(prefix, "bin")
	wantVersion(t, bin, "v1.2.3")
	wantMainJob(t, filepath.Join(repository, "examples", "demo.sh"), bin)
}

func TestMakeDist_PacksAllThatAUserNeeds(t *testing.T) {
	platform := runtime.GOOS + "-" + runtime.GOARCH
	clone, dist, name := freshClone(t), t.TempDir(), "sandyard-v1.2.3-"+platform
	run(t, clone, "make", "dist", "DIST="+dist, "PLATFORMS="+platform, "VERSION=v1.2.3")
	testfleet.Check(t, os.RemoveAll(clone))

	if got, want := run(t, dist, "sha256sum", "--check", "SHA256SUMS"), name+".tar.gz: OK\n"; got != want {
		t.Errorf("the checksums say %q, want %q", got, want)
	}
	run(t, dist, "tar", "-xzf", name+".tar.gz")
	root := filepath.Join(dist, name)
	run(t, root, "grep", "userns", "deploy/apparmor/sandyard")
	run(t, root, "grep", "github.com/nats-io/nats.go", "NOTICES")

	bin := filepath.Join(root, "bin")
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	for arch, machine := range machines {
		wantStatic(t, filepath.Join(bin, "guest-linux-"+arch), machine)
	}
	for _, program := range []string{"submit", "worker", "guest", "yardctl", "gateway"} {
		wantStatic(t, filepath.Join(bin, program), machines[runtime.GOARCH])
	}
	wantVersion(t, bin, "v1.2.3")
	wantMainJob(t, filepath.Join(root, "examples", "demo.sh"), bin)
}

// Where there is a C compiler, a plain go install links with cgo. Only the guest can tell.
func TestGoInstall_GivesAGuestThatKeepsNoCapability(t *testing.T) {
	bin := t.TempDir()
	run(t, repository, "env", "GOBIN="+bin, "CGO_ENABLED=0", "go", "install", "-trimpath", "./cmd/...")
	run(t, repository, "env", "GOBIN="+bin, "CGO_ENABLED=1", "go", "install", "./cmd/guest")

	wantMainJob(t, filepath.Join(repository, "examples", "demo.sh"), bin)
	providertest.NewFleet(t, bin, "").Submit(t, "run", "--", `
		for signal in $(seq 64); do kill -$signal 1; done
		grep -hE '^Cap(Prm|Eff|Inh|Amb)' /proc/1/task/*/status | cut -f2 | uniq`).Want(0, "0000000000000000\n")
}

func TestAnotherModule_SubmitsThroughTheClient(t *testing.T) {
	dir := t.TempDir()
	testfleet.Check(t, os.CopyFS(dir, os.DirFS("testdata/agent")))
	run(t, dir, "cp", filepath.Join(repository, "go.sum"), ".")
	run(t, dir, "go", "mod", "init", "example.com/agent")
	run(t, dir, "go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+repository)
	run(t, dir, "env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-mod=mod", ".")

	bin := filepath.Join(repository, "bin")
	fleet := providertest.NewFleet(t, bin, "", "PATH="+bin+":/usr/bin:/bin")
	agent := exec.Command(filepath.Join(dir, "agent"))
	agent.Env = fleet.Command("submit").Env
	providertest.Start(t, agent).Wait().Want(0, "completed \"42\\n\" <nil>\npermission_denied\n")
}
