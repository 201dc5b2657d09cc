package attached

import (
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// argv turns a request into one exec. A plain argv needs nothing of the
// environment; all else goes through its sh. It keeps its own HOME and PATH.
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
	env := map[string]string{}
	maps.Copy(env, s.settings.Env)
	maps.Copy(env, r.Env)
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
