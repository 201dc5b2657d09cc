package program

import (
	_ "embed"
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The languages that are run in a way of their own. Any other's runtime is
// given the path of the source, as if it were a script.
const (
	languagePython = "python"
	languageNode   = "node"
	languageBash   = "bash"
)

// The loaders read the source from stream.SourcePath, which leaves stdin to the
// code and puts no file in the workspace.
var (
	//go:embed loader.py
	pythonLoader string
	//go:embed loader.js
	nodeLoader string
	//go:embed interpreter.py
	pythonInterpreter string
)

func (s *Site) code(r *wire.ExecutionRequest) (stream.Program, error) {
	runtime := s.Runtimes[r.Language]
	if len(runtime) == 0 {
		return stream.Program{}, unsupported("the language", r.Language)
	}
	p := stream.Program{Argv: slices.Clone(runtime), Source: r.Code, Env: s.environment(r.Env), Dir: r.Cwd}
	switch {
	case r.Language == languagePython:
		p.Argv = append(p.Argv, "-c", pythonLoader)
	case r.Language == languageNode && len(r.Code) <= stream.MaxInlineSource:
		p.Argv, p.Source = append(p.Argv, "--eval="+r.Code), ""
	case r.Language == languageNode:
		p.Argv = append(p.Argv, "--eval="+nodeLoader)
	case r.Language == languageBash:
		p.Argv, p.Source = stream.ShellProgram(runtime, r.Code)
	default:
		p.Argv = append(p.Argv, stream.SourcePath)
	}
	return p, nil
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
	return stream.Program{
		Argv: append(slices.Clone(runtime), "-c", startInterpreter), Source: pythonInterpreter,
		Env: s.environment(nil), Dir: r.Cwd, Cell: &stream.Cell{Context: NameOf(r.Context), Code: r.Code, Env: r.Env},
	}, nil
}
