package local

import (
	"context"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// tryWithRedirect starts a throwaway sandbox, and learns from it whether programs can do without the proxy.
func (b *backend) tryWithRedirect(ctx context.Context) error {
	err := b.try(ctx, func(launch *host.Launch) error {
		launch.Config.MustRedirect = true
		return b.confine(launch)
	})
	b.transparent = err == nil
	if err == nil || !strings.Contains(err.Error(), standin.ErrNoRedirect.Error()) { // the guest's errors come as text
		return err
	}
	b.settings.Log.Warn().Err(err).Msg("only programs that use HTTPS_PROXY can reach the network from a sandbox; " +
		"the others need the kernel's modules nf_tables, nft_chain_nat, nft_nat and nft_ct")
	return nil
}
