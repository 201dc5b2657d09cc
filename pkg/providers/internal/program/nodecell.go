package program

import (
	_ "embed"
	"maps"
	"regexp"
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

//go:embed interpreter.js
var nodeInterpreter string

const startNodeInterpreter = `require("vm").runInThisContext(require("fs").readFileSync(3, "utf8"), "node:sandyard")`

// readAsNodeStarts matches the names that only a starting interpreter reads, in Node, the linker or the C library.
var readAsNodeStarts = regexp.MustCompile(`^(NODE_(OPTIONS|PATH|DEBUG|EXTRA_CA_CERTS|ICU_DATA|NO_WARNINGS|PENDING_DEPRECATION|PRESERVE_SYMLINKS|` +
	`USE_|V8_COVERAGE|COMPILE_CACHE)|UV_THREADPOOL_SIZE|LANG$|LC_|LD_|DYLD_|MALLOC_|GLIBC_TUNABLES|OPENSSL_|SSL_CERT_)`)

func (s *Site) nodeCell(r *wire.ExecutionRequest) (stream.Program, error) {
	runtime := s.Runtimes[languageNode]
	if len(runtime) == 0 {
		return stream.Program{}, unsupported("contexts for", languageNode)
	}
	// The interpreter's arguments are readAsNodeStarts, and then what to put back once it has started: NAME=VALUE, or a NAME to unset.
	argv := append(slices.Clone(runtime), "--eval", startNodeInterpreter, readAsNodeStarts.String())
	usual, atStart := s.environment(nil), map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		if readAsNodeStarts.MatchString(name) {
			atStart[name] = r.Env[name]
			argv = append(argv, entryFor(name, usual))
		}
	}
	return stream.Program{
		Argv: argv, Source: nodeInterpreter, Needs: s.needs(runtime), Env: s.environment(atStart), Dir: r.Cwd,
		Cell: &stream.Cell{Kind: stream.CellNode, Context: contextName(r), Code: r.Code, Env: s.cellVariables(r)},
	}, nil
}
