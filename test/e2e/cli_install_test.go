package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Sandboxes have no network, so each test puts its packages inside one.
const installers = `
default_profile: pip
profiles:
  pip:
    policy: {package_install: {}}
    local: {package_installers: {python: [python3, -m, pip, install, --no-index, --find-links, /workspace]}}
  unzip:
    policy: {package_install: {}}
    local:
      package_installers:
        python: [python3, -c, 'import site, sys, zipfile; zipfile.ZipFile(sys.argv[1] + "-1.0-py3-none-any.whl").extractall(site.USER_SITE)']
  npm:
    policy: {package_install: {ecosystems: [node]}}
    local: {package_registries: {node: "http://127.0.0.1:4873"}}
  echo:
    policy: {package_install: {deny: ["bad==1.0"]}}
    local: {package_installers: {python: [echo]}}
  slow:
    policy: {package_install: {timeout: 1}}
    local: {package_installers: {python: [sh, -c, sleep 300]}}
`

func demoWheel(t *testing.T) string {
	var wheel bytes.Buffer
	files := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"demo.py":                     "answer = 42\n",
		"demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
		"demo-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"demo-1.0.dist-info/RECORD":   "",
	} {
		file, err := files.Create(name)
		check(t, err)
		_, err = io.WriteString(file, content)
		check(t, err)
	}
	check(t, files.Close())
	return wheel.String()
}

func TestInstall(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, installers)

	subtest(t, f, "PutsAWheelInTheSessionsHomeAndNoOther", func(t *testing.T, sh shell) {
		if sh.run("python3 -m pip --version").Status != 0 {
			t.Log("Python has no pip here, so the wheel is only unzipped")
			sh = sh.with("--profile", "unzip")
		}
		sh.feed(demoWheel(t), "put", "-", "demo-1.0-py3-none-any.whl").WantStatus(0)
		sh.submit("install", "--", "demo").WantStatus(0)
		sh.submit("code", "import demo; print(demo.answer, demo.__file__.startswith('/home/agent/'))").Want(0, "42 True\n")
		sh.with("--session", "bare").submit("code", "import demo").WantStatus(1).WantInStderr("ModuleNotFoundError")
		sh.submit("install", "absent").WantStatus(1).WantInStderr("absent")
	})
	subtest(t, f, "UsesTheProfilesOwnInstaller", func(t *testing.T, sh shell) {
		sh = sh.with("--profile", "unzip")
		sh.feed(demoWheel(t), "put", "-", "demo-1.0-py3-none-any.whl").WantStatus(0)
		sh.submit("install", "-e", "python", "demo").WantStatus(0)
		sh.submit("code", "import demo; print(demo.answer)").Want(0, "42\n")
	})
	subtest(t, f, "FetchesANodePackageFromTheProfilesRegistry", func(t *testing.T, sh shell) {
		f.Session(t, "npm").Require("npm")
		const manifest = `"name":"demo","version":"1.0.0"`
		sh = sh.with("--profile", "npm")
		sh.run(fmt.Sprintf(`set -e; mkdir package
			echo '{%s}' > package/package.json; echo 'exports.answer = 42' > package/index.js; tar czf demo.tgz package
			echo '{"name":"demo","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{%[1]s,"dist":{"tarball":"http://127.0.0.1:4873/demo.tgz"}}}}' > demo
			python3 -m http.server --bind 127.0.0.1 4873 > log &
			until [ -s log ]; do sleep 0.05; done`, manifest)).WantStatus(0)
		sh.submit("install", "-e", "node", "demo@^1").WantStatus(0)
		sh.submit("code", "-l", "node", "console.log(require('demo').answer)").Want(0, "42\n")
	})
	subtest(t, f, "ReadsARequirementsFile", func(_ *testing.T, sh shell) {
		sh = sh.with("--profile", "echo")
		sh.feed("\ufeff# tools\r\ndemo [x] >= 1.0\r\nbad\r\n", "install", "-r", "-", "--", "first").Want(0, "first demo[x]>=1.0 bad\n")
		sh.feed("demo\n\nbad == 1.0.0\n", "install", "-r", "-", "--", "first").WantStatus(125).WantInStderr("deny[0]", "packages[2] is at stdin:3")
		sh.feed("demo\nold; python_version < '3'\n", "install", "-r", "-").WantStatus(125).WantInStderr("markers and hashes need pip")
		sh.submit("install", "--", "-r", "requirements.txt").WantStatus(125).WantInStderr("submit install -r FILE")
	})
	subtest(t, f, "HeedsALockFilesMarkersAndHashes", func(t *testing.T, sh shell) {
		f.Session(t, "pip").Require("pip3")
		const locked = "absent==1.0 ; sys_platform == 'win32' \\\n    --hash=sha256:%064[1]x\ndemo==1.0 ; python_version >= \"3\" \\\n    --hash=sha256:%064[1]x\n"
		wheel := demoWheel(t)
		sh.feed(wheel, "put", "-", "demo-1.0-py3-none-any.whl").WantStatus(0)
		sh.feed(fmt.Sprintf(locked, 0), "install", "-r", "-").WantStatus(1).WantInStderr("DO NOT MATCH THE HASHES")
		sh.feed(fmt.Sprintf(locked, sha256.Sum256([]byte(wheel))), "install", "-r", "-").WantStatus(0)
		sh.submit("code", "import demo; print(demo.answer)").Want(0, "42\n")
	})
	subtest(t, f, "HasATimeoutOfItsOwn", func(_ *testing.T, sh shell) {
		sh.submit("install", "--profile", "slow", "demo").WantStatus(124).WantInStderr(string(wire.NoticeInstallIncomplete))
	})
}
