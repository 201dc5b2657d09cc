package program

import (
	"cmp"
	_ "embed"
	"maps"
	"regexp"
	"slices"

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
	//go:embed interpreter.py
	pythonInterpreter string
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
	return stream.Program{Script: script, Argv: ThroughShell(script), Source: r.Code, Env: s.environment(r.Env), Dir: r.Cwd}, nil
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

func (s *Site) cell(r *wire.ExecutionRequest) (stream.Program, error) {
	runtime := s.Runtimes[r.Language]
	if r.Language != languagePython || len(runtime) == 0 {
		return stream.Program{}, unsupported("contexts for", r.Language)
	}
	env := maps.Clone(r.Env)
	s.keepInstalled(env)
	return stream.Program{
		Argv: append(slices.Clone(runtime), "-c", startInterpreter), Source: pythonInterpreter,
		Env: s.environment(nil), Dir: r.Cwd, Cell: &stream.Cell{Context: NameOf(r.Context), Code: r.Code, Env: env},
	}, nil
}
