package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestImage_SaysHowJobsRun(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t)
	project := testimage.Files(t, testimage.File{Name: "app/sub/"}, testimage.File{Name: "opt/bin/tool", Body: "#!/bin/sh\necho tool\n", Mode: 0o755})
	full := registry.Push(t, "full:v1", testimage.Image{
		Layers: []testimage.Layer{testimage.Shell(t), project}, User: "app", WorkingDir: "/app",
		Env: []string{"PATH=/opt/bin:/usr/bin:/bin", "LANG=POSIX", "HOME=/elsewhere", "A=image", "B=image", "C=image"},
	})
	bare := registry.Push(t, "bare:v1", testimage.Image{Layers: []testimage.Layer{testimage.Programs(t, "echo")}, WorkingDir: "/absent"})
	f := startedFleet(t, fmt.Sprintf("profiles: {default: {env: {B: profile, C: profile}, policy: {package_install: {}, images: [%q]}}}", registry.Host+"/*"))

	subtest(t, f, "WithItsVariablesAndFolder", func(_ *testing.T, sh shell) {
		sh = sh.with("--image", full.Tagged)
		sh.with("--env", "C=request").run("echo $A $B $C $LANG $USER $HOME $PWD; tool").Want(0, "image profile request POSIX agent /home/agent /app\ntool\n")
		sh.with("--cwd", "sub").run("pwd").Want(0, "/app/sub\n")
		sh.with("--cwd", "/workspace").submit("code", "-l", "bash", "pwd").Want(0, "/workspace\n")
	})

	subtest(t, f, "WithNoShell", func(t *testing.T, sh shell) {
		sh = sh.with("--image", bare.Tagged)
		sh.submit("run", "--", "echo", "a").Want(0, "a\n")
		sh.run("echo a").Want(127, "").WantInStderr("/bin/sh: command not found")
		wantContains(t, sh.wantRefusal(wire.CodeCapabilityUnsupported, "code", "print(1)"), "python3")
		wantContains(t, sh.wantRefusal(wire.CodeCapabilityUnsupported, "code", "--context", "c", "1"), "python3")
		wantContains(t, sh.wantRefusal(wire.CodeCapabilityUnsupported, "install", "--", "tiny"), "pip3")
	})
}

func TestImage_RunsEachJobAsItsUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("a writable root takes root, or a range of ids")
	}
	registry := testimage.NewRegistry(t)
	image := registry.Push(t, "users:v1", testimage.Image{
		Layers: append(testimage.Python(t), testimage.Programs(t, "flock", "setsid", "setpriv", "mkfifo")), User: "app", WorkingDir: "/srv/new",
	})
	f := startedFleet(t, fmt.Sprintf("profiles: {default: {local: {image: %q}, policy: {writable_root: true}}}", image.Tagged))
	const addUser = `echo 'dev:x:2000:2000::/home/dev:/bin/sh' >> /etc/passwd; printf 'dev:x:2000:\nteam:x:3000:dev\n' >> /etc/group
		mkdir -p /home/dev; chown 2000 /home/dev`

	subtest(t, f, "ByNameOrID", func(t *testing.T, sh shell) {
		const who = "echo $(id -u) $(id -G) $USER $HOME"
		sh.run("id -u; pwd; touch here /workspace/there").Want(0, "1234\n/srv/new\n")
		sh.run("git init -q && git commit -q --allow-empty -m m").WantStatus(0)
		wantContains(t, sh.with("--as", "dev").wantRefusal(wire.CodeInvalidRequest, "run", "true"), `"dev"`)
		wantContains(t, sh.with("--as", "70000").wantRefusal(wire.CodeInvalidRequest, "run", "true"), "65535")
		sh.with("--as", "root").run(addUser).WantStatus(0)
		for as, want := range map[string]string{
			"root": "0 0 root /root", "dev": "2000 2000 3000 dev /home/dev", "2000": "2000 2000 3000 dev /home/dev", "4321": "4321 0 4321 /",
		} {
			sh.with("--as", as).run(who).Want(0, want+"\n")
		}
		dev := sh.with("--as", "dev")
		dev.feed("in\n", "run", "--stdin", "--", "cat /dev/stdin > /dev/stdout; ! touch /etc/mine here 2>/dev/null").Want(0, "in\n")
		dev.submit("code", "-l", "bash", `stat -c %u "$0"; echo $HOME`).Want(0, "2000\n/home/dev\n")
		wantContains(t, dev.with("--cwd", "/root").wantRefusal(wire.CodeInvalidRequest, "run", "true"), "permission denied")
	})

	subtest(t, f, "AndKeepsAContextToItsUser", func(t *testing.T, sh shell) {
		sh.submit("code", "--context", "c", "import os; n = os.getuid(); print(os.environ['HOME'], file=open('/dev/stdout', 'w'))").Want(0, "/home/app\n")
		wantContains(t, sh.with("--as", "root").wantRefusal(wire.CodeInvalidRequest, "code", "--context", "c", "n"), `"app"`)
		sh.submit("code", "--context", "c", "print(n, file=open('/dev/stdout', 'w'), flush=True)").Want(0, "1234\n")
		sh.submit("run", "--context", "c", "u=$(id -u)").Want(0, "")
		wantContains(t, sh.with("--as", "root").wantRefusal(wire.CodeInvalidRequest, "run", "--context", "c", "true"), `"app"`)
		sh.submit("run", "--context", "c", "echo $u $HOME >/dev/stdout").Want(0, "1234 /home/app\n")
	})

	subtest(t, f, "OnATerminalAndForFiles", func(_ *testing.T, sh shell) {
		sh.submit("shell", "--", "stat", "-Lc", "%U", "/dev/stdin").WantStatus(0).WantInStdout("app")
		sh.submit("mkdir", "~/made").WantStatus(0)
		sh.run("stat -c %U /home/app/made").Want(0, "app\n")
	})

	subtest(t, f, "AndAsRootWhenPasswdIsSpoiled", func(_ *testing.T, sh shell) {
		root := sh.with("--as", "root")
		root.run("mv /etc/passwd /etc/kept; mkfifo /etc/passwd").WantStatus(0)
		sh.wantRefusal(wire.CodeInvalidRequest, "run", "true")
		root.run("mv /etc/kept /etc/passwd").WantStatus(0)
		sh.run("id -u").Want(0, "1234\n")
	})

	subtest(t, f, "WhoseLogsNoOtherReads", func(t *testing.T, sh shell) {
		root := sh.with("--as", "root")
		task := strings.TrimSpace(root.with("--background").run("echo secret").WantStatus(0).Stdout)
		f.Submit(t, "logs", "--follow", task).Want(0, "secret\n")
		const search = "grep -rls secret /var/lib/sandyard /tmp /home /root | wc -l"
		root.run(search).Want(0, "1\n")
		sh.run(search).Want(0, "0\n")
	})

	subtest(t, f, "AndKillsItWhoeverItHasBecome", func(_ *testing.T, sh shell) {
		p := sh.with("--as", "root").start(nil, nil, "run", "--",
			`setsid setpriv --reuid 1234 flock /tmp/held bash -c 'trap "" TERM; echo holding; sleep 600' & wait`)
		p.Await("holding")
		p.Signal(os.Interrupt)
		p.Wait()
		sh.run("flock -n /tmp/held echo free").Want(0, "free\n")
	})
}

// The guest holds descriptors that no job may use.
func TestLocal_FollowsNoLinkToTheGuestsDescriptors(t *testing.T) {
	t.Parallel()
	sh := newShell(t, startedFleet(t, ""))
	// A folder that has been removed can be reached only through such a link.
	pid := strings.TrimSpace(sh.run("mkdir gone; cd gone; sleep 600 >/dev/null 2>&1 & rmdir ../gone; echo $!").WantStatus(0).Stdout)
	sh.with("--cwd", "/proc/"+pid+"/cwd").wantRefusal(wire.CodeInvalidRequest, "run", "true")
	sh.run("mkdir -m 100 closed; ln -s /workspace/closed link").WantStatus(0)
	sh.with("--cwd", "link").run("pwd").Want(0, "/workspace/closed\n")
}
