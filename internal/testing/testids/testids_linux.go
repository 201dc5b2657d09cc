// Package testids runs tests and programs as a user other than root, with or without a range of
// subordinate ids. The user exists only in a mount namespace, so the machine's own files stay as they are.
package testids

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// A Mode is the ids that a rootless user has.
type Mode string

// The modes.
const (
	Subuid Mode = "subuid"
	OneID  Mode = "one-id"
)

const (
	// User is the uid and gid of the rootless user.
	User = 65534
	// FirstSubuid starts its range, of users and of groups.
	FirstSubuid = 1_900_000_000

	variable = "SANDYARD_TEST_IDS"
)

// Current returns the mode that Run or Command started this process in, or "".
func Current() Mode { return Mode(os.Getenv(variable)) }

// NeedRoot skips a test that does not run as root, or fails it if $CI is true.
func NeedRoot(t testing.TB, why string) {
	t.Helper()
	switch {
	case os.Geteuid() == 0:
	case os.Getenv("CI") == "true":
		t.Fatal(why)
	default:
		t.Skip(why)
	}
}

// Command returns a command that becomes a program of User's, with the same pid. It takes root, and skips the test otherwise.
// The program and its files must be open to User. Append to the command's Env, which has only PATH and the mode.
func Command(t testing.TB, mode Mode, program string, args ...string) *exec.Cmd {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	ranges := ""
	if mode == Subuid {
		if _, err := exec.LookPath("newuidmap"); err != nil {
			t.Fatalf("install the package uidmap: %v", err)
		}
		ranges = fmt.Sprintf("%d:%d:65536\n", User, FirstSubuid)
	}
	etc := t.TempDir()
	for _, name := range []string{"subuid", "subgid"} {
		must(t, os.WriteFile(filepath.Join(etc, name), []byte(ranges), 0o644))
	}
	const script = `for f in subuid subgid; do [ ! -e /etc/$f ] || mount --bind "$1/$f" /etc/$f; done
id=$2; shift 2; exec setpriv --reuid "$id" --regid "$id" --clear-groups "$@"`
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", script, "sh", etc, strconv.Itoa(User), program}, args...)...)
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin", variable + "=" + string(mode)}
	return cmd
}

// Dir returns a new folder of User's, which is removed after the test.
func Dir(t testing.TB) string {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	dir, err := os.MkdirTemp("", "rootless-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chown(dir, User, User))
	return dir
}

// Install copies a program into a folder from Dir, and returns the copy's path.
func Install(t testing.TB, dir, program string) string {
	t.Helper()
	must(t, exec.Command("install", program, dir).Run())
	return filepath.Join(dir, filepath.Base(program))
}

// Run runs this binary's tests that match a pattern again as User, with some further NAME=VALUE pairs.
func Run(t *testing.T, mode Mode, pattern string, env ...string) {
	t.Helper()
	dir := Dir(t)
	self, err := os.Executable()
	must(t, err)
	cmd := Command(t, mode, Install(t, dir, self), "-test.run", pattern, "-test.timeout", "5m")
	cmd.Dir, cmd.Env = dir, append(append(cmd.Env, "TMPDIR="+dir), env...)
	output, err := cmd.CombinedOutput()
	if err != nil || strings.Contains(string(output), "no tests to run") {
		t.Fatalf("as a user with %s: %v\n%s", mode, err, output)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
