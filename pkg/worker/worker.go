// Package worker serves a fleet's requests. pipeline.go is the life of one
// request, top to bottom.
//
// The package is public so that a program of your own can add providers and
// package rules; workercli then gives it the whole command line.
package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/creds"
	"github.com/sandyard-project/sandyard/internal/queue"
	"github.com/sandyard-project/sandyard/internal/statedir"
	"github.com/sandyard-project/sandyard/internal/version"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Plugins add to what a configuration may name.
type Plugins struct {
	// Providers are by a profile's `type`. One replaces a built-in of the same name.
	Providers map[string]providers.Factory
	// Rules are by the names in `package_rules`.
	Rules map[string]guard.Rule
}

// Options say how to make a Worker.
type Options struct {
	Config *Config
	// Credentials is the path of the worker's credentials file. Without it a Worker can check, but not Run.
	Credentials string
	// StateDir holds the node's id and its local sandboxes. One worker at a time can run with it.
	StateDir string
	// Hidden lists further host paths that no sandbox may see.
	Hidden []string
	// Guest is the path of the guest program. Empty means beside this program, or on PATH.
	Guest   string
	Plugins Plugins
	// Log gets warnings and the audit of denials. The zero value discards them.
	Log zerolog.Logger
}

// A Worker holds the providers of one configuration.
type Worker struct {
	options  Options
	node     string
	identity *creds.Credentials
	log      zerolog.Logger
	profiles map[string]*profile
	advert   wire.Advert

	jobs      chan struct{} // holds a token for each job that may still start
	room      room
	lingering lingering
	scopes    scopeLocks
	sessions  atomic.Int64
	halting   chan struct{}
	halt      sync.Once
}

// New checks the configuration against the plugins and the host, probes each
// provider, and logs each warning once. It does not touch the fleet.
func New(ctx context.Context, o Options) (*Worker, error) {
	if o.Config == nil || o.StateDir == "" {
		return nil, errors.New("a worker needs a Config and a StateDir")
	}
	var err error
	if o.Guest == "" {
		if o.Guest, err = statedir.Program("guest"); err != nil {
			return nil, err
		}
	}
	node, err := nodeID(o.StateDir)
	if err != nil {
		return nil, err
	}
	settings := o.Config.parsed.Worker
	w := &Worker{
		options: o, node: node, log: o.Log.With().Str("node", node).Logger(), profiles: map[string]*profile{},
		advert: wire.Advert{Node: node, Version: version.String(), Protocol: settings.MaxProtocol, DefaultProfile: o.Config.parsed.DefaultProfile},
		jobs:   make(chan struct{}, settings.Concurrency), room: room{limit: settings.MaxSandboxes}, halting: make(chan struct{}),
	}
	if w.identity, err = loadIdentity(o.Credentials); err != nil {
		return nil, err
	}
	for range settings.Concurrency {
		w.jobs <- struct{}{}
	}
	if err := w.loadProfiles(ctx); err != nil {
		return nil, err
	}
	return w, nil
}

// loadIdentity gives a worker with no credentials a fleet of its own, which is enough to try a sandbox.
func loadIdentity(path string) (*creds.Credentials, error) {
	if path != "" {
		return creds.Load(path, wire.RoleWorker)
	}
	key := wire.GenerateKey()
	record := &wire.KeyRecord{Key: key.Public(), Role: wire.RoleWorker}
	return &creds.Credentials{
		Signer: wire.Signer{Key: key, Record: record.Seal(key)}, Record: record, Trust: wire.NewTrust(key.Public()), FleetSecret: key.Seed(),
	}, nil
}

func nodeID(stateDir string) (string, error) {
	path := filepath.Join(stateDir, "id")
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

// Advert returns what the worker tells agents that it serves.
func (w *Worker) Advert() wire.Advert { return w.advert }

// Idle reports whether the worker owns no session, and so has no sandbox awake.
func (w *Worker) Idle() bool { return w.sessions.Load() == 0 }

// Run joins the fleet, calls ready if it is not nil, and serves until ctx ends.
// It then returns nil and leaves its sandboxes and their jobs running, for its
// successor to collect.
func (w *Worker) Run(ctx context.Context, ready func()) error {
	if w.options.Credentials == "" {
		return errors.New("a worker needs Credentials to run")
	}
	lock, err := statedir.TryLock(filepath.Join(w.options.StateDir, "lock"))
	if err != nil {
		return fmt.Errorf("is another worker running with the state directory %s? %w", w.options.StateDir, err)
	}
	defer lock.Close()

	conn, err := queue.Dial(queue.DialOptions{Credentials: w.identity, Log: w.log})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.EnsureStreams(ctx); err != nil {
		return err
	}
	joined := sync.OnceFunc(func() {
		w.log.Info().Str("event", "ready").Str("version", w.advert.Version).Int("protocol", w.advert.Protocol).Msg("joined the fleet")
		if ready != nil {
			ready()
		}
	})
	for {
		advert := w.advert
		m := &member{Worker: w, queue: queue.NewNode(conn, w.node, &advert)}
		if err := m.queue.Run(ctx, m, joined); !errors.Is(err, queue.ErrDeclaredDead) {
			return err
		}
		w.log.Warn().Msg("the lease ran out: let go of all sessions, and joining again")
	}
}

// Halt cancels the running jobs and stops the sandboxes of a worker that is in
// Run, keeping their files. It starts no job afterwards; the caller ends Run.
func (w *Worker) Halt(ctx context.Context) error {
	w.halt.Do(func() { close(w.halting) })
	return w.room.awaitEmpty(ctx)
}

// A member is a Worker for the length of one lease. It is the queue's Handler.
type member struct {
	*Worker
	queue *queue.Node
}

// Room implements queue.Handler.
func (m *member) Room() int { return m.room.free() }
