package command

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/internal/fleet/natsconf"
	"github.com/sandyard-project/sandyard/internal/fleet/natsserver"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The local fleet has one tenant with one agent. Scopes derive from these names, so they never change.
const (
	localTenant = "local"
	localAgent  = "local"
)

// startServer starts the local fleet's NATS server, and issues the credentials that name its port.
func startServer(fleet localfleet.Fleet, log zerolog.Logger) (*natsserver.Server, error) {
	secret, err := statedir.ReadOrCreate(fleet.Path("secret"), authority.NewSecret())
	if err != nil {
		return nil, err
	}
	root, err := authority.New(secret)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fleet.Path("secret"), err)
	}
	// The last port is kept if it is free, since the files of `yardctl keys add` name it.
	node := natsconf.Node{Name: "local", Listen: freeOr(fleet.LastStatus().Address, "127.0.0.1:-1")}
	members, err := root.Bootstrap(authority.Charter{
		Servers: creds.Servers{URLs: []string{"nats://" + node.Listen}}, Workers: []string{authority.DefaultPool}, Operators: []string{"operator"},
		Tenants: []queue.Tenant{{Name: localTenant}}, Agents: []wire.KeyRecord{{Tenant: localTenant, Name: localAgent, ActForUsers: true}},
	})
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
	if err := writeCredentials(fleet, members, "nats://"+server.Address()); err != nil {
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

func writeCredentials(fleet localfleet.Fleet, members *authority.Members, url string) error {
	write := func(path string, file *creds.File) error {
		file.URLs = []string{url}
		return statedir.Write(path, file.JSON())
	}
	return errors.Join(
		write(fleet.AgentCredentials(), members.Agents[0]),
		write(fleet.OperatorCredentials(), members.Operators[0]),
		write(fleet.WorkerCredentials(), members.Workers[0]))
}
