package operator

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Plan describes a fleet that has no files yet.
type Plan struct {
	Servers ServerPlan
	// RootSecret is the path of an existing fleet's. Empty makes a new fleet.
	RootSecret string
	// Workers names a key for each worker or pool. With none there is one pool.
	Workers   []string
	Operators []string
	Agents    []string // as TENANT/AGENT
}

const workerConfig = `# The configuration of this fleet's workers. "worker init" writes one with more in it.
worker:
  credentials: worker.creds
  # listen: 127.0.0.1:9464   # for /metrics, /healthz and /readyz
audit:
  record: digest   # a hash of what was run; "command" keeps its text, with any secret in it, also after a purge
profiles:
  default:
    type: local
    policy:
      timeout: 2m
`

// Init writes a fleet's files into a folder that is new or empty: all of them, or none.
func Init(dir string, p Plan) error {
	if entries, err := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty, and a fleet's keys must not be written over; name a new folder", dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	secret, root, err := p.root()
	if err != nil {
		return err
	}
	nodes, servers, err := p.Servers.nodes(root)
	if err != nil {
		return err
	}
	charter, err := p.charter(servers)
	if err != nil {
		return err
	}
	members, err := root.Bootstrap(charter)
	if err != nil {
		return err
	}

	files := map[string][]byte{"root.secret": []byte(hex.EncodeToString(secret) + "\n")}
	for i, folder := range p.WorkerFolders() {
		files[folder+"/worker.creds"], files[folder+"/config.yaml"] = members.Workers[i].JSON(), []byte(workerConfig)
	}
	for i, name := range p.Operators {
		files["operators/"+name+".creds"] = members.Operators[i].JSON()
	}
	for i, name := range p.Agents {
		files["agents/"+name+".creds"] = members.Agents[i].JSON()
	}
	for name, content := range files {
		err = errors.Join(err, statedir.Write(filepath.Join(dir, name), content))
	}
	for _, node := range nodes {
		err = errors.Join(err, node.Write(filepath.Join(dir, node.Name), members.Preload))
	}
	if err != nil {
		entries, _ := os.ReadDir(dir) // all are ours
		for _, entry := range entries {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// WorkerFolders returns where Init puts the files of each worker or pool.
func (p Plan) WorkerFolders() (folders []string) {
	if len(p.Workers) == 0 {
		return []string{"worker"}
	}
	for _, name := range p.Workers {
		folders = append(folders, "workers/"+name)
	}
	return folders
}

func (p Plan) charter(servers creds.Servers) (authority.Charter, error) {
	c := authority.Charter{Servers: servers, Workers: p.Workers, Operators: p.Operators}
	if len(c.Workers) == 0 {
		c.Workers = []string{authority.DefaultPool}
	}
	for _, names := range [][]string{p.Workers, p.Operators, p.Agents} {
		for i, name := range names {
			if slices.ContainsFunc(names[:i], func(other string) bool { return strings.EqualFold(name, other) }) {
				return c, fmt.Errorf("%q is named twice", name)
			}
		}
	}
	for _, name := range p.Agents {
		tenant, agent, ok := strings.Cut(name, "/")
		if !ok {
			return c, fmt.Errorf("an agent is written TENANT/AGENT, not %q", name)
		}
		if twin := findTenant(c.Tenants, tenant); twin == nil {
			c.Tenants = append(c.Tenants, queue.Tenant{Name: tenant, Quotas: DefaultQuotas})
		} else if twin.Name != tenant {
			return c, tenantExists(twin.Name)
		}
		c.Agents = append(c.Agents, wire.KeyRecord{Tenant: tenant, Name: agent})
	}
	for i := range c.Tenants {
		if share := p.Servers.Storage / 2 / int64(len(c.Tenants)); share > 0 {
			c.Tenants[i].Quotas.StoredBytes = min(DefaultQuotas.StoredBytes, share)
		}
	}
	return c, nil
}

func (p Plan) root() (secret []byte, root *authority.Authority, err error) {
	if p.RootSecret != "" {
		return readRoot(p.RootSecret)
	}
	secret = authority.NewSecret()
	root, err = authority.New(secret)
	return secret, root, err
}

func readRoot(path string) (secret []byte, root *authority.Authority, err error) {
	text, err := statedir.ReadSmall(path)
	if err != nil {
		return nil, nil, err
	}
	if secret, err = hex.DecodeString(strings.TrimSpace(string(text))); err != nil {
		return nil, nil, fmt.Errorf("%s is not a fleet's root.secret", path)
	}
	if root, err = authority.New(secret); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return secret, root, nil
}
