package program

import (
	"cmp"
	_ "embed"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The languages that have a loader, which lets code import from the working
// folder although its file lies elsewhere. Any other's runtime gets just the file.
const (
	languagePython = "python"
	languageNode   = "node"
)

var (
	//go:embed loader.py
	pythonLoader string
	//go:embed loader.js
	nodeLoader string
	//go:embed script.sh
	scriptThroughShell string
)

// extensions are for runtimes that go by a file's name. Any other language's name is its extension.
var extensions = map[string]string{
	languagePython: "py", "python2": "py", "python3": "py", "pypy": "py",
	languageNode: "cjs", "javascript": "js", "nodejs": "js", "typescript": "ts", "deno": "ts", "bun": "ts",
	"bash": "sh", "shell": "sh", "ruby": "rb", "perl": "pl", "julia": "jl", "golang": "go", "rust": "rs", "kotlin": "kts",
	"elixir": "exs", "erlang": "erl", "haskell": "hs", "ocaml": "ml", "clojure": "clj", "csharp": "cs", "fsharp": "fsx",
	"c++": "cpp", "powershell": "ps1", "pwsh": "ps1",
}

var notInExtension = regexp.MustCompile(`[^A-Za-z0-9]`)

func scriptName(language string) string {
	return "sandyard_code." + cmp.Or(extensions[language], notInExtension.ReplaceAllString(language, "_"))
}

func (s *Site) code(r *wire.ExecutionRequest) (stream.Program, error) {
	runtime := s.Runtimes[r.Language]
	if len(runtime) == 0 {
		return stream.Program{}, unsupported("the language", r.Language)
	}
	script := &stream.Script{Argv: slices.Clone(runtime), Name: scriptName(r.Language), Parents: []string{s.Temp, s.Home}}
	switch r.Language {
	case languagePython:
		script.Argv = append(script.Argv, "-c", pythonLoader)
	case languageNode:
		script.Argv = append(script.Argv, "--eval", nodeLoader)
	}
	return stream.Program{Script: script, Argv: ThroughShell(script), Source: r.Code, Env: s.environment(r.Env), Dir: r.Cwd, Needs: s.needs(runtime)}, nil
}

// ThroughShell returns an argv that runs a script with nothing but a shell and its
// usual tools. It reads the source on descriptor 3, and removes the file when the runtime exits.
func ThroughShell(script *stream.Script) []string {
	return slices.Concat([]string{"sh", "-c", scriptThroughShell, "sandyard", script.Name}, script.Argv)
}

// startInterpreter leaves the workspace off the path, where a token.py would take the place of the standard one.
const startInterpreter = `import sys
sys.path[:] = filter(None, sys.path)
with open(3) as f: exec(compile(f.read(), "<sandyard>", "exec"))`

// readAtStart is how the names begin that only a starting interpreter reads, in Python, the linker or the C library.
// So the cell that starts a context's interpreter gives it these, and no later cell can change them.
var readAtStart = strings.Fields(`
	PYTHONCASEOK PYTHONCOERCECLOCALE PYTHONDEBUG PYTHONDEVMODE PYTHONFAULTHANDLER PYTHONHASHSEED PYTHONHOME PYTHONINTMAXSTRDIGITS
	PYTHONIOENCODING PYTHONMALLOC PYTHONNODEBUGRANGES PYTHONNOUSERSITE PYTHONOPTIMIZE PYTHONPERFSUPPORT PYTHONPLATLIBDIR
	PYTHONPROFILEIMPORTTIME PYTHONPYCACHEPREFIX PYTHONSAFEPATH PYTHONTRACEMALLOC PYTHONUNBUFFERED PYTHONUSERBASE PYTHONUTF8
	PYTHONVERBOSE PYTHONWARN PYTHON_CPU_COUNT PYTHON_FROZEN_MODULES PYTHON_GIL PYTHON_JIT PYTHON_PERF_ PYTHON_TLBC
	LD_AUDIT LD_BIND_ LD_DEBUG LD_LIBRARY_PATH LD_PRELOAD DYLD_ MALLOC_ GLIBC_TUNABLES GCONV_PATH LOCPATH TZDIR OPENSSL_`)

func isReadAtStart(name string) bool {
	return slices.ContainsFunc(readAtStart, func(start string) bool { return strings.HasPrefix(name, start) })
}

// entryFor returns a variable's NAME=VALUE, or just its name if the environment lacks it.
func entryFor(name string, environment []string) string {
	for _, entry := range environment {
		if strings.HasPrefix(entry, name+"=") {
			return entry
		}
	}
	return name
}

func (s *Site) cell(r *wire.ExecutionRequest) (stream.Program, error) {
	runtime := s.Runtimes[r.Language]
	if r.Language != languagePython || len(runtime) == 0 {
		return stream.Program{}, unsupported("contexts for", r.Language)
	}
	env := maps.Clone(r.Env)
	s.keepInstalled(env)
	// The interpreter's arguments are readAtStart, and then what to put back once it has started: NAME=VALUE, or a NAME to unset.
	argv := append(slices.Clone(runtime), "-c", startInterpreter, strings.Join(readAtStart, ","))
	usual, atStart := s.environment(nil), map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		if !isReadAtStart(name) {
			continue
		}
		atStart[name] = r.Env[name]
		argv = append(argv, entryFor(name, usual))
	}
	return stream.Program{
		Argv: argv, Source: pythonInterpreter, Needs: s.needs(runtime),
		Env: s.environment(atStart), Dir: r.Cwd, Cell: &stream.Cell{Context: NameOf(r.Context), Code: r.Code, Env: env},
	}, nil
}
