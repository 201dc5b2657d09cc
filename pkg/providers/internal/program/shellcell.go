package program

import (
	"regexp"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var shellVariable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// shellCell is for a command, an argv or bash code in a context. The guest chooses the shell.
func (s *Site) shellCell(r *wire.ExecutionRequest) (stream.Program, error) {
	for name := range r.Env {
		if !shellVariable.MatchString(name) {
			return stream.Program{}, wire.Errorf(wire.CodeInvalidRequest,
				"a shell cannot hold the variable %.80q: use letters, digits and _, or run the command with no context", name)
		}
	}
	words := make([]string, len(r.Argv))
	for i, arg := range r.Argv {
		words[i] = stream.Quote(arg)
	}
	p := stream.Program{Env: s.environment(nil), Dir: r.Cwd, Cell: &stream.Cell{
		Kind: stream.CellShell, Context: contextName(r), Code: r.Command + r.Code + strings.Join(words, " "), Env: s.cellVariables(r),
	}}
	if r.Op == wire.OpCode { // which sh could not run
		p.Needs = s.needs([]string{wire.ContextShell})
	}
	return p, nil
}

// contextName keeps the languages' contexts apart. Python's have no ending.
func contextName(r *wire.ExecutionRequest) string {
	return NameOf(r.Context) + "." + r.ContextLanguage()
}

// cellVariables returns the request's, with the values that they would have with no context.
func (s *Site) cellVariables(r *wire.ExecutionRequest) map[string]string {
	if len(r.Env) == 0 {
		return nil
	}
	env := map[string]string{}
	for _, entry := range s.environment(r.Env) {
		name, value, _ := strings.Cut(entry, "=")
		if _, requested := r.Env[name]; requested {
			env[name] = value
		}
	}
	return env
}
