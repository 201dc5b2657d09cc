package operator

import (
	"context"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// exposed returns the live workers whose newest secret is one that a revoked key knew.
func exposed(ctx context.Context, f *Fleet, live []queue.Worker) ([]string, error) {
	members, err := f.conn.Directory().Members(ctx)
	nodes, safe := []string{}, safeGeneration(f, members)
	for _, w := range live {
		if wire.PeekKeyRecord(w.Advert.Signer).SecretGeneration < safe {
			nodes = append(nodes, w.Node)
		}
	}
	return nodes, err
}

// safeGeneration leaves out the local fleet's shared key. That was its own worker's, and lay beside the root secret.
func safeGeneration(f *Fleet, members []queue.Key) int {
	return authority.SafeGeneration(slices.DeleteFunc(slices.Clone(members), func(k queue.Key) bool { return f.local && k.Name == wire.SharedWorkerName }))
}
