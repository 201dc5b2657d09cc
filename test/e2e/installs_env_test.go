package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testpython"
)

func TestHost_InstallsRestOnNoVariable(t *testing.T) {
	t.Parallel()
	venv := testpython.Venv(t)
	const profile = `
  %s:
    type: %s
    path: [%s/bin]
    env: {PIP_NO_INDEX: "1", PIP_FIND_LINKS: wheels, PIP_USER: "1"}
    policy: {package_install: {}, %s}`
	f := startedFleet(t, "profiles:"+
		fmt.Sprintf(profile, "default", "local", venv, "fs_allow_read: ["+venv+"]")+
		fmt.Sprintf(profile, "writable", "local", venv, "fs_allow_write: ["+venv+"]")+
		fmt.Sprintf(profile, "bare", "subprocess", venv, ""))
	const version = "import tiny; print(tiny.version)"

	for _, name := range []string{"default", "writable", "bare"} {
		subtest(t, f, name, func(t *testing.T, sh shell) {
			sh = sh.with("--profile", name)
			sh.submit("code", testpython.WriteWheels).WantStatus(0)
			sh.submit("code", "--context", "c", version).WantStatus(1)
			sh.submit("install", "--", "tiny==1.0").WantStatus(0)
			sh.run("tiny; mkdir lib; touch lib/mine.py").Want(0, "1.0\n")

			own := sh.with("--env", "PYTHONPATH=lib")
			own.submit("code", "import mine; "+version).Want(0, "1.0\n")
			own.submit("code", "--context", "c", "import mine; "+version).Want(0, "1.0\n")
			own.run("tiny").Want(0, "1.0\n")
			if name != "writable" {
				sh.run("PYTHONPATH=lib python -c 'import mine; "+version+"'").Want(0, "1.0\n")
			}
			if name == "default" {
				sh.run(`echo "${PYTHONPATH-unset}"; env -i ~/.local/bin/tiny`).Want(0, "unset\n1.0\n")
			}

			sh.run("python -m venv --without-pip new && ! new/bin/python -c 'import tiny'").WantStatus(0)
			sh.run("python -m zipfile -e wheels/tiny-2.0-*.whl new/lib/*/site-packages && new/bin/python -c '"+version+"'").Want(0, "2.0\n")

			sh.submit("install", "--", "tiny==2.0").WantStatus(0)
			sh.run("tiny; cd ~/.local/lib/*/site-packages; echo *-info").Want(0, "2.0\ntiny-2.0.dist-info\n")
			for _, pattern := range []string{"*tiny*", "*sandyard*"} {
				if added, _ := filepath.Glob(venv + "/lib/*/site-packages/" + pattern); len(added) > 0 {
					t.Errorf("the host's environment has gained %q", added)
				}
			}
		})
	}
}

func TestInstall_SearchPathsOfAUserHideNothing(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, `profiles: {default: {type: subprocess, env: {PATH: "/usr/local/bin:/usr/bin:/bin"}}}`)
	f.Session(t, "default").Require("node")
	sh := newShell(t, f)
	sh.run(`mkdir -p ~/.local/bin ~/.local/lib/node_modules; ln -s /bin/echo ~/.local/bin/tool
		echo 'console.log("module")' > ~/.local/lib/node_modules/installed.js`).WantStatus(0)
	sh.with("--env", "NODE_PATH=/nowhere").run(`tool program; cd /; node -e 'require("installed")'`).Want(0, "program\nmodule\n")
}
