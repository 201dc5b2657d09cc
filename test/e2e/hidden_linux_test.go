package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testmounts"
)

func TestHost_AChangeToOneProfileRestartsNoOther(t *testing.T) {
	t.Parallel()
	secrets, shared := t.TempDir(), t.TempDir()
	check(t, os.Chmod(shared, 0o755))
	config := func(policy string) string {
		return fmt.Sprintf("profiles: {default: {}, bare: {type: subprocess}, sharing: {policy: {fs_allow_read: [%q]}}, other: {policy: {%s}}}", shared, policy)
	}
	f := newFleet(t, config(""))
	f.Config = writeFile(t, shared, "first.yaml", config(""))
	check(t, os.Chmod(f.Config, 0o644))
	profiles := []string{"default", "bare", "sharing"}
	sh := newShell(t, f)
	for _, profile := range profiles {
		sh.submit("code", "--profile", profile, "--context", "c", "n = 5").WantStatus(0)
	}
	wantKept := func(profiles ...string) {
		t.Helper()
		for _, profile := range profiles {
			o := sh.submit("code", "--profile", profile, "--context", "c", "print(n)").Want(0, "5\n")
			if strings.Contains(o.Stderr, "restarted") {
				t.Errorf("got %v, want no restart", o)
			}
		}
	}

	renamed := filepath.Join(shared, "renamed.yaml")
	check(t, os.Rename(f.Config, renamed))
	f.Config = renamed
	wantKept(profiles...)
	sh.with("--profile", "sharing").run("cat "+renamed).Want(0, "")

	// The file is replaced, and so the cover on it is gone.
	token := writeFile(t, secrets, "token", "a-secret-of-some-length")
	f.Configure(t, config(fmt.Sprintf("network_egress: allowlist, network_allow: [api.test], "+
		"credentials: [{host: api.test, header: Authorization, value_file: %q}]", token)))
	check(t, os.Chmod(f.Config, 0o644))
	wantKept("default", "bare")
	sh.run("cat " + token).WantStatus(1)
	sh.with("--profile", "sharing").run("cat "+renamed).Want(0, "").WantInStderr("sandbox_restarted")
}

func TestHost_OnlyProgramsShowUnderUsr(t *testing.T) {
	t.Parallel()
	if !testmounts.Own(t, binVariable+"="+binDir) {
		return
	}
	const local = "/usr/local"
	check(t, syscall.Mount("tmpfs", local, "tmpfs", 0, "size=8m,mode=755"))
	private := []string{
		"etc/npmrc", "src/app/.git/config", "var/db/rows", "token", "nginx/conf/site.conf", "nginx/logs/access.log", "app/.env",
		"pgsql/main/PG_VERSION", "stack/php/etc/php.ini", "ssl/private/key.pem", "cargo/credentials.toml", "closed/key",
	}
	public := []string{
		"share/tool/data", "etc/ssl/cert.pem", "go/src/fmt/print.go", "jdk/conf/security", "ssl/openssl.cnf", "etc/shared/note",
	}
	programs := []string{"bin/tool", "nginx/sbin/nginx", "pgsql/bin/psql", "stack/php/bin/php", "src/built/built", "app/run.sh"}
	for _, name := range append(private, public...) {
		writeFile(t, local, name, name+"\n")
	}
	addProgram := func(name string) { check(t, os.Chmod(writeFile(t, local, name, "#!/bin/sh\necho ran"), 0o755)) }
	for _, name := range programs {
		addProgram(name)
	}
	check(t, os.Chmod(local+"/closed", 0o700))
	check(t, os.Symlink("../src/built/built", local+"/bin/built"))
	check(t, os.Symlink("etc", local+"/alias"))
	listener, err := net.Listen("unix", local+"/var/db.sock")
	check(t, err)
	defer listener.Close()
	check(t, os.Chmod(local+"/var/db.sock", 0o777))

	const profiles = "profiles: {default: {policy: {fs_allow_read: [/usr/local/etc/shared]}}, other: {policy: {%s}}}"
	f := startedFleet(t, fmt.Sprintf(profiles, ""))
	sh := newShell(t, f)
	read := func(names ...string) string {
		return "cd /usr/local; cat " + strings.Join(names, " ") + " 2>/dev/null; true"
	}
	sh.run(read(append(private, "alias/npmrc")...)).Want(0, "")
	sh.run("ls -d /usr/src /usr/etc/npmrc 2>/dev/null; true").Want(0, "")
	sh.submit("code", "import socket; socket.socket(socket.AF_UNIX).connect('/usr/local/var/db.sock')").WantStatus(1).WantInStderr("FileNotFoundError")
	sh.run(read(public...)).Want(0, strings.Join(public, "\n")+"\n")
	sh.run("cd /usr/local; built; "+strings.Join(programs, "; ")).Want(0, strings.Repeat("ran\n", len(programs)+1))

	// What appears later stays hidden if it is state, and shows in a new sandbox if it is a program.
	writeFile(t, local, "run/late", "late")
	addProgram("late/bin/late")
	sh.run(read("run/late")).Want(0, "")
	sh.with("--session", "new").run(read("run/late")+"; late/bin/late").Want(0, "ran\n")

	// A new secret restarts a sandbox only if that shows it.
	for _, c := range []struct {
		secret   string
		restarts bool
	}{{"etc/token", false}, {"share/tool/token", true}} {
		sh.run("touch /dev/shm/mark").WantStatus(0)
		f.Configure(t, fmt.Sprintf(profiles, fmt.Sprintf("network_egress: allowlist, network_allow: [api.test], "+
			"credentials: [{host: api.test, header: Authorization, value_file: %q}]", writeFile(t, local, c.secret, "a-secret-of-some-length"))))
		sh.run(read(c.secret)).Want(0, "")
		wantEqual(t, "restarted for "+c.secret, sh.run("test -e /dev/shm/mark").Status != 0, c.restarts)
	}
	check(t, os.Rename(writeFile(t, local, "rotated", "the-next-secret"), local+"/share/tool/token"))
	sh.run(read("share/tool/token", "share/tool/data")).Want(0, "share/tool/data\n")
}
