package gateway

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (g *gateway) routeFiles() {
	for _, method := range []string{"Stat", "ListDir", "MakeDir", "Move", "Remove"} {
		unary(g, e2bapi.FilesystemService+method, func(s *sandbox, ctx context.Context, in *e2bapi.FileRequest) (*e2bapi.FileReply, error) {
			out := &e2bapi.FileReply{}
			err := s.ask(ctx, method, in, out)
			if method == "Remove" && wire.CodeOf(err) == wire.CodeQuotaExceeded { // over disk_mb, where no command runs
				err = s.do(ctx, client.Remove(in.Path))
			}
			return out, err
		})
	}
	streaming(g, e2bapi.FilesystemService+"WatchDir", (*sandbox).watch)
	unary(g, e2bapi.FilesystemService+"CreateWatcher", (*sandbox).createWatcher)
	unary(g, e2bapi.FilesystemService+"GetWatcherEvents", (*sandbox).drainWatcher)
	unary(g, e2bapi.FilesystemService+"RemoveWatcher", (*sandbox).removeWatcher)
}
