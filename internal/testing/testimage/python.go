package testimage

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Python returns the layers of a root with the system's Python, git and the tools that the conformance suite uses.
func Python(t testing.TB) []Layer {
	t.Helper()
	const python = "/usr/bin/python3"
	said, err := exec.Command(python, "-c", "import os; print(os.path.dirname(os.__file__))").Output()
	check(t, err)
	library := strings.TrimSpace(string(said))
	modules, err := filepath.Glob(library + "/lib-dynload/*.so")
	check(t, err)
	tools := strings.Fields("awk basename cmp cut date dirname du find git kill mkfifo mktemp od printf readlink rmdir sed seq setsid " +
		"sha256sum sort stty tail tee test timeout truncate tty uniq whoami xargs yes")
	return []Layer{Shell(t, append(tools, python)...), Files(t, librariesOf(t, modules)...), Tree(t, library)}
}
