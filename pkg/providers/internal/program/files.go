package program

import (
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (s *Site) fileOp(r *wire.ExecutionRequest) stream.Program {
	op := &stream.FileOp{Op: r.Op, Content: r.File, Edit: r.Edit, Sync: r.Sync, Anywhere: r.Anywhere, Shared: s.Shared}
	op.Path, op.To = r.Paths(s.Home)
	if r.Anywhere {
		op.GivenPath, op.GivenTo = r.Path, r.To
	}
	return stream.Program{File: op, Home: s.Home}
}
