package operator

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// exposed returns the live workers whose newest secret is one that a revoked key knew.
func (f *Fleet) exposed(ctx context.Context, live []queue.Worker) ([]string, error) {
	members, err := f.conn.Directory().Members(ctx)
	nodes, safe := []string{}, authority.SafeGeneration(members)
	for _, w := range live {
		if wire.PeekKeyRecord(w.Advert.Signer).SecretGeneration < safe {
			nodes = append(nodes, w.Node)
		}
	}
	return nodes, err
}
