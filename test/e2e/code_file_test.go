package e2e

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const runtimes = "{language_runtimes: {python: [python3], node: [node], bash: [bash], sh: [sh], perl: [perl]}}"

// project is the working folder of each case, but for app/, which is where some start.
const project = `mkdir -p app node_modules/dep
echo '{"type": "commonjs"}' > package.json; echo '{"type": "module"}' > app/package.json
echo 'console.log("k ran")' > k.js; echo 'exports.word = "near"' > near.js; echo 'exports.word = "dep"' > node_modules/dep/index.js
echo 'export const word = "esm"' > near.mjs; echo 'word=near' > near.sh; echo 'word = "near"' > near.py`

func TestHost_CodeRunsAsAFile(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, "profiles: {default: {local: "+runtimes+"}, bare: {type: subprocess, subprocess: "+runtimes+"}}")
	large := strings.Repeat("x", wire.MaxSourceBytes-1000)
	cases := []struct{ name, language, cwd, code, want string }{
		{"Fork", "node", "", `if (process.send) process.exit(); child_process.fork("k.js")`, "k ran\n"},
		{"ForkItself", "node", "", `const { word } = require("./near")
			if (process.send) console.log("child", word)
			else if (require.main === module) require("child_process").fork(__filename)`, "child near\n"},
		{"Threads", "node", "", `const { Worker, isMainThread } = require("worker_threads")
			if (isMainThread) new Worker(__filename).on("exit", () => new Worker("./k.js"))
			else console.log("thread", require("dep").word)`, "thread dep\nk ran\n"},
		{"NodeFolder", "node", "app", `#!/usr/bin/env node
			require("fs").writeFileSync(__dirname + "/made.json", "7")
			console.log(require("./made.json"), require("../near").word, require("dep").word, new Error().stack.match(/js:(\d+)/)[1], process.execArgv)
			import("../near.mjs").then((m) => console.log(m.word))`, "7 near dep 3 []\nesm\n"},
		{"ESModule", "node", "", "//" + large + `
			import { word } from "./near.mjs"
			import { readFileSync } from "fs"
			import { fileURLToPath } from "url"
			import { Worker, isMainThread } from "worker_threads"
			if (!isMainThread) console.log("thread", word)
			else if (process.argv[1] === fileURLToPath(import.meta.url)) {
				console.log(await word, typeof require, readFileSync(0, "utf8"), readFileSync(new URL("near.sh", import.meta.url)).length)
				new Worker(new URL(import.meta.url))
			}`, "esm undefined fed 10\nthread esm\n"},
		{"ESModuleBelow", "node", "app", `import { word } from "dep"; import * as near from "../near.mjs"; console.log(word, near.word)`, "dep esm\n"},
		{"TopLevelAwait", "node", "", `console.log(await 1)`, "1\n"},
		{"MainCheck", "bash", "", "#" + large + `
			if [[ ${BASH_SOURCE[0]} == "$0" ]]; then echo main $LINENO $# "$(cat)"; fi`, "main 2 0 fed\n"},
		{"Shebang", "bash", "", "#!/bin/bash\n" + `. "$(dirname "$0")/near.sh"; if [ $# = 0 ]; then "$0" child; else echo "$1 $word"; fi`, "child near\n"},
		{"NoLitter", "sh", "app", `ls -A . | grep -v made.json; tail -c 4 "$0" # end`, "package.json\n end"},
		{"Declared", "perl", "", `open my $self, "<", $0; print scalar(<STDIN>), __LINE__, substr(<$self>, 0, 4), $0 =~ /(\.\w+)$/ unless caller`, "fed1open.pl"},
		{"PythonFolder", "python", "", "# coding: utf-8\nimport pathlib\nopen('made.py', 'w').write('n = 7')\nimport made\n" +
			"print(made.n, pathlib.Path(__file__).with_name('near.sh').read_text(), end='')", "7 word=near\n"},
	}
	for _, profile := range []string{"default", "bare"} {
		subtest(t, f, profile, func(t *testing.T, sh shell) {
			sh = sh.with("--profile", profile)
			sh.run(project).WantStatus(0)
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) {
					f.Session(t, profile).Require(strings.Replace(c.language, "python", "python3", 1))
					sh := shell{t, f, sh.flags}
					if c.cwd != "" {
						sh = sh.with("--cwd", c.cwd)
					}
					sh.feed("fed", "code", "-l", c.language, "--stdin", "--file", writeFile(t, t.TempDir(), "code", c.code)).Want(0, c.want)
				})
			}
		})
	}
	subtest(t, f, "TheFileLastsAsLongAsTheJobsProcesses", func(_ *testing.T, sh shell) {
		sh.submit("code", "-l", "sh", `if [ $# = 1 ]; then echo again > done; exit; fi
			setsid sh -c 'until [ -e go ]; do sleep 0.05; done; sh "$0" again || touch done' "$0" > /dev/null 2>&1 &`).WantStatus(0)
		sh.submit("code", "-l", "sh", "--timeout", "1s", "sleep 60").WantStatus(124)
		sh.run(`touch go; until [ -e done ] && [ -z "$(ls -A /tmp)" ]; do sleep 0.05; done; cat done`).Want(0, "again\n")
	})
	subtest(t, f, "AWriteBesideTheFileFailsRatherThanVanishes", func(_ *testing.T, sh shell) {
		sh.submit("code", "open(__file__ + '.out', 'w')").WantStatus(1).WantInStderr("PermissionError")
	})
	subtest(t, f, "CodeRunsWhenTmpIsClosed", func(_ *testing.T, sh shell) {
		sh.run("chmod 0 /tmp").WantStatus(0)
		sh.submit("code", "print(__file__.startswith('/home/agent/'))").Want(0, "True\n")
	})
	subtest(t, f, "ACellHasItsTimeZone", func(_ *testing.T, sh shell) {
		const zone = `import time; print(time.strftime("%z"))`
		usual := sh.submit("code", "--context", "c", zone).WantStatus(0).Stdout
		sh.submit("code", "--context", "c", "--env", "TZ=Asia/Tokyo", zone).Want(0, "+0900\n")
		sh.submit("code", "--context", "c", zone).Want(0, usual)
	})
}
