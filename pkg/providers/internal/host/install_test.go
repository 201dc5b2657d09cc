package host_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func install(ecosystem string, specs ...string) providers.Job {
	return hosttest.Job(wire.ExecutionRequest{Op: wire.OpInstall, Ecosystem: ecosystem, Packages: specs})
}

func code(language, source string) providers.Job {
	return hosttest.Job(wire.ExecutionRequest{Op: wire.OpCode, Language: language, Code: source})
}

// useRegistry has an ecosystem's installer use a folder of the workspace.
func (r *rig) useRegistry(ecosystem, folder string) {
	r.settings.Toolchain.Registries = map[string][]string{ecosystem: {"file://" + filepath.Join(r.OK(hosttest.Command(`printf %s "$PWD"`)), folder)}}
	r.restart(providers.Ref{})
}

// zipFiles is Python that writes the archive named by path, from the dict files.
const zipFiles = `
import os, zipfile
os.makedirs(os.path.dirname(path))
with zipfile.ZipFile(path, "w") as archive:
    for name, text in files.items():
        archive.writestr(name, text)
`

func TestInstall_Python(t *testing.T) {
	onEach(t, func(_ *testing.T, r *rig) {
		r.Require("pip3")
		r.OK(code("python", `
path = "index/demo/demo-1-py3-none-any.whl"
files = {
    "demo.py": "def main(): print('demo')",
    "demo-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1\n",
    "demo-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "demo-1.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main\n",
    "demo-1.dist-info/RECORD": "",
}`+zipFiles+`open("index/demo/index.html", "w").write('<a href="demo-1-py3-none-any.whl">demo</a>')`))
		r.useRegistry(wire.EcosystemPython, "index")
		r.OK(install("", "demo"))
		r.Want("demo; python3 -c 'import demo; demo.main()'", "demo\ndemo\n")
	})
}

func TestInstall_Node(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Require("npm")
		r.Want(`mkdir package; echo '{"name":"demo","version":"1.0.0","bin":"index.js"}' > package/package.json
			printf '#!/usr/bin/env node\nconsole.log("demo")' > package/index.js; tar czf demo.tgz package; rm -r package`, "")
		r.OK(install(wire.EcosystemNode, "./demo.tgz"))
		r.Want("demo; ls", "demo\ndemo.tgz\n")
		for _, source := range []string{`require("demo")`, `import("demo")`} {
			if got := r.OK(code("node", source)); got != "demo\n" {
				t.Errorf("%s printed %q, want demo", source, got)
			}
		}
	})
}

func TestInstall_SaysWhenItWasKilled(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.settings.Toolchain.Installers = map[string][]string{"python": {"sleep"}}
		r.restart(providers.Ref{})
		job := install("", "600")
		job.Timeout = 50 * time.Millisecond
		if o := r.Do(job); len(o.Notices) != 1 || o.Notices[0].Code != wire.NoticeInstallIncomplete {
			t.Errorf("got %v, want the notice %s", o, wire.NoticeInstallIncomplete)
		}
	})
}

func TestSurveyorOf_FindsThatOfAWrappedSandbox(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.Require("pip3")
		r.settings.Env = map[string]string{"PIP_INDEX_URL": "https://mirror.test/simple"}
		r.restart(providers.Ref{})
		surveyor := providers.SurveyorOf(struct{ providers.Sandbox }{r.Sandbox})
		if surveyor == nil {
			t.Fatal("the wrapper has lost the Surveyor")
		}
		found, err := surveyor.Registries(t.Context(), wire.EcosystemPython)
		if err != nil || len(found) == 0 || !strings.HasPrefix(found[0].URL, "https://mirror.test/simple") {
			t.Errorf("Registries = %v, %v, want the mirror", found, err)
		}
	})
}
