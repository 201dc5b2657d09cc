package worker

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// loadCredentials gives a worker with no credentials a fleet of its own, which is enough to try a sandbox.
func loadCredentials(path string) (*creds.Credentials, error) {
	if path != "" {
		return creds.Load(path, wire.RoleWorker)
	}
	key := wire.GenerateKey()
	record := &wire.KeyRecord{Key: key.Public(), Role: wire.RoleWorker}
	return &creds.Credentials{
		Signer: wire.Signer{Key: key, Record: record.Seal(key)}, Record: record, Trust: wire.NewTrust(key.Public()), File: creds.File{FleetSecret: key.Seed()},
	}, nil
}

func idPath(stateDir string) string { return filepath.Join(stateDir, "id") }

func nodeID(stateDir string) (string, error) {
	path := idPath(stateDir)
	data, err := statedir.ReadOrCreate(path, []byte(strings.ToLower(rand.Text()[:12])+"\n"))
	if err != nil {
		return "", fmt.Errorf("read the node's id: %w", err)
	}
	id := strings.TrimSpace(string(data))
	if err := queue.CheckName(id); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return id, nil
}
