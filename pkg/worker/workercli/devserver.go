package workercli

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/authority"
	"github.com/sandyard-project/sandyard/internal/creds"
	"github.com/sandyard-project/sandyard/internal/localfleet"
	"github.com/sandyard-project/sandyard/internal/natsserver"
	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/internal/statedir"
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
	server, err := natsserver.Start(natsserver.Options{Authority: root, Tenants: []string{localTenant}, Dir: fleet.Path("nats"), Log: log})
	if err != nil {
		return nil, err
	}
	if err := issueCredentials(fleet, root, "nats://"+server.Address()); err != nil {
		server.Stop()
		return nil, fmt.Errorf("issue the local fleet's credentials: %w", err)
	}
	return server, nil
}

func issueCredentials(fleet localfleet.Fleet, root *authority.Authority, url string) error {
	issue := func(path string, record wire.KeyRecord) (*creds.File, error) {
		file, err := root.Issue(root.DerivedKey("local/"+string(record.Role)), record, url)
		if err != nil {
			return nil, err
		}
		return file, statedir.Write(path, file.JSON())
	}
	agent, err := issue(fleet.AgentCredentials(), wire.KeyRecord{Role: wire.RoleAgent, Tenant: localTenant, Name: localAgent, ActForUsers: true})
	if err != nil {
		return err
	}
	worker, err := issue(fleet.WorkerCredentials(), wire.KeyRecord{Role: wire.RoleWorker, Name: "worker"})
	if err != nil {
		return err
	}

	identity, err := worker.Open(wire.RoleWorker)
	if err != nil {
		return err
	}
	conn, err := queue.Dial(queue.DialOptions{Credentials: identity})
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if err := conn.EnsureStreams(ctx); err != nil {
		return err
	}
	return conn.PutKey(ctx, agent.KeyRecord)
}
