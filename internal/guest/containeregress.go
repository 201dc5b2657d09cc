package guest

import (
	"fmt"
	"os"

	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/internal/guest/trust"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// prepareEgress does what a guest with no privilege can for its container's network and trust stores.
func (c Container) prepareEgress(options *server.Options) error {
	if c.Resolves {
		queries, err := standin.ListenForQueries() // if the engine does not let it, the proxy has to do
		options.Queries, options.Redirected = queries, err == nil
	}
	if c.Stores == "" {
		return nil
	}
	var snapshot trust.Snapshot
	encoded, err := os.ReadFile(c.Stores)
	if err == nil {
		err = wire.Unmarshal(encoded, &snapshot)
	}
	if err == nil {
		err = snapshot.Restore()
	}
	if err != nil {
		return fmt.Errorf("copy the image's trust stores: %w", err)
	}
	options.Stores = snapshot.Stores
	return nil
}

// probeRedirect finds out whether a container like this one could have Container.Resolves.
func probeRedirect() error {
	queries, err := standin.ListenForQueries()
	if err != nil {
		return err
	}
	_ = queries.Close()
	return standin.Redirect()
}

func printStores(env []string) error {
	_, err := os.Stdout.Write(wire.Marshal(trust.TakeSnapshot(append(env, os.Environ()...))))
	return err
}
