package worker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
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

func lockPath(stateDir string) string { return filepath.Join(stateDir, "lock") }

// nodeID makes an id only for a state directory that no worker has run in: under another, its sessions would be out of reach.
func nodeID(stateDir string) (string, error) {
	path := idPath(stateDir)
	var data []byte
	var err error
	if hasRun(stateDir) {
		data, err = os.ReadFile(path)
	} else {
		data, err = statedir.ReadOrCreate(path, []byte(strings.ToLower(rand.Text()[:12])+"\n"))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("read the node's id: %w", err)
	}
	id := strings.TrimSpace(string(data))
	if id == "" {
		return "", fmt.Errorf("%s is missing or empty, and this node's sessions belong to the id that it held; write that id to it, "+
			"from \"node\" in the worker's log or from `yardctl sessions list`, or write a new name to give them up", path)
	}
	if err := queue.CheckName(id); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return id, nil
}

// hasRun looks for the lock file, which outlasts its holder, and for volumes, since a back-up may leave that out.
func hasRun(stateDir string) bool {
	_, err := os.Lstat(lockPath(stateDir))
	volumes, _ := fs.Glob(os.DirFS(stateDir), "*/volumes/*") // the pattern is valid
	return err == nil || len(volumes) > 0
}
