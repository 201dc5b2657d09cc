package local

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type file = testimage.File

// TestRootless runs these tests with one id.
func TestWithSubordinateIDs(t *testing.T) {
	t.Parallel()
	guest := testids.Install(t, testids.Dir(t), hosttest.Settings(t).Guest)
	testids.Run(t, testids.Subuid, "^Test(Image|WritableRoot|Spare)_", "SANDYARD_TEST_GUEST="+guest)
}

// imageSettings are those of a worker whose cache may hold other users' files.
func imageSettings(t *testing.T, writable bool) providers.Settings {
	settings, ids := hosttest.Settings(t), layer.FindIDs(t.Context())
	if settings.WritableRoot = writable; writable && !ids.Ranged() {
		if testids.Current() == testids.Subuid || os.Geteuid() == 0 && os.Getenv("CI") == "true" {
			t.Fatal(ids.Lacks())
		}
		t.Skip(ids.Lacks())
	}
	t.Cleanup(func() { must(t, ids.Remove(context.Background(), settings.StateDir)) })
	return settings
}

func inBothRoots(t *testing.T, test func(*testing.T, providers.Settings)) {
	t.Parallel()
	for name, writable := range map[string]bool{"read-only": false, "writable": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, imageSettings(t, writable))
		})
	}
}

// push serves an image of a shell and these files.
func push(t *testing.T, files ...file) (*testimage.Registry, testimage.Ref) {
	registry := testimage.NewRegistry(t)
	return registry, registry.Push(t, "task:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t), testimage.Files(t, files...)}})
}

func restart(t *testing.T, p providers.Provider, box hosttest.Box) hosttest.Box {
	t.Helper()
	must(t, p.Stop(t.Context(), box.Info().Handle))
	return hosttest.Open(t, p, providers.Ref{Handle: box.Info().Handle})
}

func wantCode(t *testing.T, err error, code wire.Code, words string) {
	t.Helper()
	if refusal := (*wire.Error)(nil); !errors.As(err, &refusal) || refusal.Code != code || !strings.Contains(refusal.Message, words) {
		t.Errorf("error = %v, want %s with %q", err, code, words)
	}
}

func TestImage_IsReadOnlyAndStaysTheSandboxes(t *testing.T) {
	t.Parallel()
	registry, ref := push(t, file{Name: "version", Body: "one\n", Mode: 0o666},
		file{Name: "etc/passwd", Body: "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\n"})
	p := hosttest.Provider(t, New, imageSettings(t, false))
	box := hosttest.Open(t, p, providers.Ref{Image: ref.Tagged})
	box.Want("cat /version; id -un; id -un 0; echo $HOME; touch f ~/f /tmp/f /var/tmp/g /run/f; test -L /node_modules && ls /tmp/g", "one\nagent\nroot\n/home/agent\n/tmp/g\n")
	box.Want("for f in /version /x /etc/x /dev/x /sys/x /.sandyard/x; do touch $f 2>/dev/null && echo $f; done; grep CapBnd /proc/self/status", "CapBnd:\t0000000000000000\n")

	other := registry.Push(t, "task:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t)}})
	_, err := p.Open(t.Context(), providers.Ref{Image: other.Pinned})
	wantCode(t, err, wire.CodeInvalidRequest, ref.Pinned)
	registry.Close()
	box = restart(t, p, box)
	box.Want("cat /version; ls", "one\nf\n")
	if again := hosttest.Open(t, p, providers.Ref{Image: ref.Pinned, Generation: 1}).Info(); again.Image != ref.Pinned || again.Boot != box.Info().Boot {
		t.Errorf("opened again: %+v, want the same guest, in %s", again, ref.Pinned)
	}
}

func TestImage_FillsTheWorkspaceOnce(t *testing.T) {
	inBothRoots(t, func(t *testing.T, settings providers.Settings) {
		_, ref := push(t, file{Name: "workspace/"}, file{Name: "workspace/src/"}, file{Name: "workspace/src/run", Body: "echo ran\n", Mode: 0o755},
			file{Name: "workspace/link", Link: "/etc/passwd"}, file{Name: "workspace/caf\xe9"})
		p := hosttest.Provider(t, New, settings)
		box := hosttest.Open(t, p, providers.Ref{Image: ref.Tagged})
		box.Want("src/run && test -L link && rm link caf? && echo >> src/run", "ran\n")
		restart(t, p, box).Want("ls", "src\n")
	})
}

func TestImage_SymlinksSteerNothing(t *testing.T) {
	inBothRoots(t, func(t *testing.T, settings providers.Settings) {
		outside, shared := t.TempDir(), tree(t, "note", "key")
		must(t, errors.Join(os.Chmod(outside, 0o777), os.WriteFile(outside+"/passwd", []byte("secret:x:7:7::/:/\n"), 0o666)))
		files := []file{{Name: "decoy/"}, {Name: "etc/hosts", Link: outside + "/hosts"}, {Name: "etc/group", Link: outside + "/passwd"}}
		for _, name := range []string{"proc", "dev", "sys", "run", "var", "home", "workspace", ".sandyard"} {
			files = append(files, file{Name: name, Link: "/decoy"})
		}
		settings.Limits.ReadPaths, settings.Hidden = []string{shared, "/usr/share"}, []string{shared + "/key"}
		registry, ref := push(t, append(files, file{Name: shared[1:], Link: "/decoy"})...)
		p := hosttest.Provider(t, New, settings)
		hosttest.Open(t, p, providers.Ref{Image: ref.Tagged}).Want(
			"! grep decoy /proc/self/mountinfo && ! grep -s secret /etc/group && grep -c sandbox /etc/hosts && pwd -P && cd "+shared+" && cat note key", "1\n/workspace\nnote\n")
		if entries, _ := os.ReadDir(outside); len(entries) != 1 {
			t.Errorf("the host's folder holds %v, want only passwd", entries)
		}

		crossed := registry.Push(t, "task:v2", testimage.Image{Layers: []testimage.Layer{testimage.Files(t, file{Name: "usr", Link: "/"})}})
		if _, err := p.Open(t.Context(), providers.Ref{Scope: wire.Digest{1}, Image: crossed.Tagged}); err == nil || !strings.Contains(err.Error(), "symlink") {
			t.Errorf("a share beneath the image's symlink: error = %v, want it refused", err)
		}
	})
}

func TestImage_OfOneTenantIsNotAnothers(t *testing.T) {
	t.Parallel()
	registry, ref := push(t)
	p := hosttest.Provider(t, New, imageSettings(t, false))
	as := func(tenant string, scope byte) providers.Ref {
		return providers.Ref{Scope: wire.Digest{scope}, Image: ref.Pinned, Caller: providers.Caller{Tenant: tenant}}
	}
	hosttest.Open(t, p, as("first", 1))
	registry.RequireBasic("someone", "else")
	hosttest.Open(t, p, as("first", 2)).Want("echo cached", "cached\n")
	_, err := p.Open(t.Context(), as("second", 3))
	wantCode(t, err, wire.CodePermissionDenied, "")
}

func TestWritableRoot_LastsAndCounts(t *testing.T) {
	t.Parallel()
	_, ref := push(t, file{Name: "opt/"}, file{Name: "opt/old"})
	settings := imageSettings(t, true)
	p := hosttest.Provider(t, New, settings)
	box := hosttest.Open(t, p, providers.Ref{Image: ref.Tagged})
	box.Want("rm -r /opt; mkdir -m 700 /opt; head -c 3000000 /dev/urandom > /opt/new; chown -R app /opt /workspace; echo mine > /etc/hosts; rm -r /tmp; id -u", "0\n")
	box = restart(t, p, box)
	box.Want("ls /opt; stat -c %U /opt; cat /etc/hosts; stat -c %a /tmp", "new\napp\nmine\n1777\n")
	if used, err := p.(providers.Meter).DiskUsage(t.Context(), box.Info().Handle); err != nil || used < 3e6 || used > 4e6 {
		t.Errorf("DiskUsage = %d, %v; want about 3 MB", used, err)
	}
	must(t, p.Destroy(t.Context(), box.Info().Handle))
	if left, _ := filepath.Glob(settings.StateDir + "/volumes/*"); left != nil {
		t.Errorf("destroyed, it has left %v", left)
	}
}

func TestWritableRoot_AJobsSymlinkSteersNoLaterMount(t *testing.T) {
	t.Parallel()
	_, ref := push(t)
	settings, shared := imageSettings(t, true), tree(t, "note", "key")
	settings.Limits.ReadPaths, settings.Hidden = []string{shared}, []string{shared + "/key"}
	p := hosttest.Provider(t, New, settings)
	box := hosttest.Open(t, p, providers.Ref{Image: ref.Tagged})
	box.Want("d="+filepath.Dir(shared)+"; mkdir /decoy; mv $d $d.old; ln -s /decoy $d", "")
	restart(t, p, box).Want("ls /decoy; cd "+shared+"; cat note key", "note\n")
}

func TestWritableRoot_FollowsTheProfileAndKeepsTheVolume(t *testing.T) {
	t.Parallel()
	_, ref := push(t)
	writable := imageSettings(t, true)
	readOnly := writable
	readOnly.WritableRoot = false
	open := func(settings providers.Settings) hosttest.Box {
		return hosttest.Open(t, hosttest.Provider(t, New, settings), providers.Ref{Image: ref.Tagged})
	}
	open(readOnly).Want("echo a > f; echo b > ~/f; id -u", "1000\n")
	open(writable).Want("cat f /home/agent/f; touch /made; chown app /workspace; id -u", "a\nb\n0\n")
	open(writable).Want("grep -c sandbox /etc/hosts; echo mine > /etc/hosts", "1\n")
	open(readOnly).Want("cat f ~/f; test ! -e /made && touch new && id -u", "a\nb\n1000\n")
	open(writable).Want("ls /made; cat /etc/hosts", "/made\nmine\n")
}

func TestWritableRoot_IsRefusedWithWhatIsLacking(t *testing.T) {
	t.Parallel()
	settings, lacking := imageSettings(t, false), "subuid"
	settings.WritableRoot = true
	switch ids := layer.FindIDs(t.Context()); {
	case ids.Privileged():
		settings.Limits.WritePaths, lacking = []string{tree(t)}, "write access"
	case ids.Ranged():
		t.Skip("this user can give root")
	}
	p := hosttest.Provider(t, New, settings)
	if err := p.(providers.RootChecker).CheckWritableRoot(t.Context()); err == nil || p.Capabilities().WritableRoot {
		t.Errorf("CheckWritableRoot = %v, and it is claimed: %v", err, p.Capabilities().WritableRoot)
	}
	_, ref := push(t)
	_, err := p.Open(t.Context(), providers.Ref{Image: ref.Tagged})
	wantCode(t, err, wire.CodePolicyUnenforceable, lacking)
}
