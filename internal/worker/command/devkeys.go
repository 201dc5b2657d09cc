package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/worker"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The local fleet has one tenant with one agent. Scopes derive from these names, so they never change.
const (
	localTenant = "local"
	localAgent  = "local"
)

// takeOverTimeout is within the time that a program waits for the fleet to start.
const takeOverTimeout = 100 * time.Second

// devKeys issues the local fleet's credentials.
type devKeys struct {
	fleet localfleet.Fleet
	root  *authority.Authority
	// shared is the sealed revocation of the shared key, if the first release has ever served the fleet.
	shared []byte
}

func loadDevKeys(fleet localfleet.Fleet) (*devKeys, error) {
	secret, err := statedir.ReadOrCreate(fleet.Path("secret"), authority.NewSecret())
	if err != nil {
		return nil, err
	}
	k := &devKeys{fleet: fleet}
	if k.root, err = authority.New(secret); err != nil {
		return nil, fmt.Errorf("%s: %w", fleet.Path("secret"), err)
	}
	if k.shared, err = os.ReadFile(k.sharedPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return k, nil
}

func (k *devKeys) sharedPath() string { return k.fleet.Path("shared-key.revoked") }

func (k *devKeys) members(address string) (*authority.Members, error) {
	return k.root.Bootstrap(authority.Charter{
		Servers: creds.Servers{URLs: []string{"nats://" + address}}, Local: true, Shared: k.shared,
		Workers: []string{authority.DefaultPool}, Operators: []string{"operator"},
		Tenants: []queue.Tenant{{Name: localTenant}}, Agents: []wire.KeyRecord{{Tenant: localTenant, Name: localAgent, ActForUsers: true}},
	})
}

// write issues the files for the running server. The worker's comes last, since it tells which release served last.
func (k *devKeys) write(address string) error {
	last, _ := creds.Load(k.fleet.WorkerCredentials(), wire.RoleWorker) // a new fleet has none
	if last != nil && last.Record.Name == wire.SharedWorkerName || k.root.HasSharedKey() && k.shared == nil {
		if err := k.takeOver(address); err != nil {
			return fmt.Errorf("take over from the first release: %w", err)
		}
	}
	members, err := k.members(address)
	if err != nil {
		return err
	}
	return errors.Join(
		statedir.Write(k.fleet.AgentCredentials(), members.Agents[0].JSON()),
		statedir.Write(k.fleet.OperatorCredentials(), members.Operators[0].JSON()),
		statedir.Write(k.fleet.WorkerCredentials(), members.Workers[0].JSON()))
}

func (k *devKeys) takeOver(address string) error {
	members, err := k.members(address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), takeOverTimeout)
	defer cancel()
	if k.shared, err = operator.EndSharedKey(ctx, k.root, *members.Operators[0]); err != nil {
		return err
	}
	// The worker's copy may have an earlier end of that key. It makes a new one from the stream.
	if err := os.Remove(filepath.Join(devOptions(k.fleet).StateDir, worker.RevocationsFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return statedir.Write(k.sharedPath(), k.shared)
}
