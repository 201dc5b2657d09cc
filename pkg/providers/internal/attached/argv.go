package attached

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// argv turns a request into one exec. A plain argv needs nothing of the
// environment; all else goes through its env or sh. It keeps its own HOME and PATH.
func (s *sandbox) argv(r *wire.ExecutionRequest) ([]string, error) {
	if size := max(len(r.Command), len(r.Code)); size > stream.MaxInlineSource {
		return nil, wire.Errorf(wire.CodeTooLarge, "the source has %d bytes; in an attached environment the limit is %d (64 KiB)", size, stream.MaxInlineSource)
	}
	site := program.Site{Toolchain: program.Toolchain{Toolchain: s.settings.Toolchain}}
	p, err := site.For(r)
	if err != nil {
		return nil, err
	}
	if p.Command != "" {
		p.Argv = []string{"sh", "-c", "--", p.Command}
	}
	if p.Script != nil {
		p.Argv = p.Script.Argv
	}
	if len(r.Env) > 0 || strings.HasPrefix(p.Argv[0], "-") {
		if p.Argv, err = throughEnv(r.Env, p.Argv); err != nil {
			return nil, err
		}
	}
	if p.Script != nil { // only now, so that its shell does not get the request's variables
		p.Script.Argv = p.Argv
		p.Argv = program.ThroughShell(p.Script)
	}
	env := s.settings.Env
	if p.Source == "" && p.Dir == "" && len(env) == 0 && len(s.settings.Path) == 0 {
		return p.Argv, nil
	}

	// All that the request chose is an argument of the script, and none of it is part of the script.
	script, args := "", []string{"sh"}
	step := func(line, argument string) { script, args = script+line+"; shift\n", append(args, argument) }
	for _, name := range slices.Sorted(maps.Keys(env)) {
		step(`export "$1"`, name+"="+env[name])
	}
	if len(s.settings.Path) > 0 {
		step(`PATH=$1:$PATH`, strings.Join(s.settings.Path, ":"))
	}
	if p.Dir != "" {
		if !path.IsAbs(p.Dir) {
			p.Dir = "./" + p.Dir // cd has other meanings for "-", and for a name on CDPATH
		}
		step(`cd -- "$1" || exit 126`, p.Dir)
	}
	if p.Source == "" {
		script += `exec "$@"`
	} else { // the source comes on descriptor 3, which leaves stdin to the code
		step(`sandyard_source=$1`, p.Source)
		script += `exec 4<&0; printf %s "$sandyard_source" | "$@" 3<&0 <&4 4<&-`
	}
	return slices.Concat([]string{"sh", "-c", script}, args, p.Argv), nil
}

// throughEnv keeps variables from the shell, which refuses some names and evaluates the values of others.
func throughEnv(env map[string]string, argv []string) ([]string, error) {
	if strings.Contains(argv[0], "=") {
		return nil, wire.Errorf(wire.CodeInvalidRequest, "in an attached environment, a program that is given variables cannot have '=' in its name; run it as a command")
	}
	words := []string{"env", "--"}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		words = append(words, name+"="+env[name])
	}
	return append(words, argv...), nil
}
