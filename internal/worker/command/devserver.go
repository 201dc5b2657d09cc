package command

import (
	"fmt"
	"net"
	"strings"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/internal/fleet/natsconf"
	"github.com/sandyard-project/sandyard/internal/fleet/natsserver"
)

// startServer starts the local fleet's NATS server, and issues the credentials that name its port.
func startServer(fleet localfleet.Fleet, log zerolog.Logger) (*natsserver.Server, error) {
	keys, err := loadDevKeys(fleet)
	if err != nil {
		return nil, err
	}
	// The last port is kept if it is free, since the files of `yardctl keys add` name it.
	node := natsconf.Node{Name: "local", Listen: freeOr(fleet.LastStatus().Address, "127.0.0.1:-1")}
	members, err := keys.members(node.Listen)
	if err != nil {
		return nil, err
	}
	if err := node.Write(fleet.Path("nats"), members.Preload); err != nil {
		return nil, err
	}
	server, err := natsserver.Start(fleet.Path("nats"), log)
	if err != nil {
		return nil, err
	}
	if err := keys.write(server.Address()); err != nil {
		server.Stop()
		return nil, fmt.Errorf("issue the local fleet's credentials: %w", err)
	}
	return server, nil
}

func freeOr(address, other string) string {
	if !strings.HasPrefix(address, "127.0.0.1:") {
		return other
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return other
	}
	listener.Close()
	return address
}
