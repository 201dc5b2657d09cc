package sandbox

import (
	"context"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
)

// useBroker gives a guest its way out, and sets the site up for what that guest can do.
func useBroker(ctx context.Context, guest *client.Client, site *program.Site, e *providers.Egress) error {
	setup := site.UseBroker(e, program.Guest{HasRunFolder: guest.HasRunFolder(), Transparent: guest.Transparent(), PlainHTTP: guest.PlainHTTP()})
	return guest.Broker(ctx, setup, e.Serve, func(lookup stream.Lookup) bool {
		if lookup.Tunnel != "" {
			return e.AllowsTunnel(lookup.Tunnel)
		}
		return e.AllowsName(lookup.Name)
	})
}
