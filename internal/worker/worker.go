// Package worker serves a fleet's requests. pipeline.go is the life of one
// request, top to bottom.
package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/common/version"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/pkg/wire"
	plugin "github.com/sandyard-project/sandyard/pkg/worker"
)

// Options say how to make a Worker.
type Options struct {
	// Config and StateDir are required.
	Config *Config
	// Credentials is the path of the worker's credentials file, which may be the
	// one that Config.Credentials names. Without it a Worker can check, but not Run.
	Credentials string
	// Dial, if set, replaces the connection to the servers that the credentials name.
	Dial func() (net.Conn, error)
	// StateDir holds the node's id and its local sandboxes. One worker at a time can run with it.
	StateDir string
	// Hidden lists further host paths that no sandbox may see.
	Hidden []string
	// Guest is the path of the guest program. Empty means beside this program, or on PATH.
	Guest   string
	Plugins plugin.Plugins
	// Log gets warnings and the audit of denials. The zero value discards them.
	Log zerolog.Logger
	// Tracing gets a span for each request. With none, an agent's trace still reaches its job.
	Tracing trace.TracerProvider
}

// A Worker serves the profiles of one configuration. Run may be called once, and
// the other methods beside it.
type Worker struct {
	options  Options
	node     string
	creds    *creds.Credentials
	log      zerolog.Logger
	profiles map[string]*profile
	advert   wire.Advert
	metrics  metrics
	tracer   trace.Tracer

	registry   extension.Registry
	extensions *extension.Runtime // nil if they are off

	member      atomic.Pointer[member] // once it has joined
	concurrency gate
	room        room
	pool        pool
	lingering   lingering
	output      *outputBudget
	scopes      scopeLocks
	space       diskspace.Watcher
	halting     chan struct{}
	halt        sync.Once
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
	if o.Tracing == nil {
		o.Tracing = noop.NewTracerProvider()
	}
	settings := o.Config.parsed.Worker
	w := &Worker{
		options: o, node: node, log: o.Log.With().Str("node", node).Logger(), profiles: map[string]*profile{},
		advert:  wire.Advert{Node: node, Version: version.String(), Protocol: settings.MaxProtocol, DefaultProfile: o.Config.parsed.DefaultProfile},
		metrics: newMetrics(), tracer: o.Tracing.Tracer("github.com/sandyard-project/sandyard/internal/worker"),
		concurrency: gate{limit: settings.Concurrency}, room: room{limit: settings.MaxSandboxes}, halting: make(chan struct{}),
		output: newOutputBudget(),
		pool:   pool{dir: filepath.Join(o.StateDir, "pool"), ours: map[wire.Digest]bool{}},
	}
	if w.creds, err = loadCredentials(o.Credentials); err != nil {
		return nil, err
	}
	if err := w.loadProfiles(ctx); err != nil {
		return nil, err
	}
	return w, nil
}

// loadCredentials gives a worker with no credentials a fleet of its own, which is enough to try a sandbox.
func loadCredentials(path string) (*creds.Credentials, error) {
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

// Advert returns what the worker tells agents that it serves. The caller must not change its profiles.
func (w *Worker) Advert() wire.Advert { return w.advert }

// Idle reports whether the worker owns no session, and so has no sandbox awake.
func (w *Worker) Idle() bool {
	m := w.member.Load()
	return m == nil || len(m.served()) == 0
}

// Run joins the fleet, calls ready if it is not nil, and serves until ctx ends.
// It then hands over and returns nil: its sandboxes and their jobs go on, for a
// successor to collect, and jobs that none could collect are finished first.
func (w *Worker) Run(ctx context.Context, ready func()) error {
	if w.options.Credentials == "" {
		return errors.New("a worker needs Credentials to run")
	}
	lock, err := statedir.TryLock(filepath.Join(w.options.StateDir, "lock"))
	if err != nil {
		return fmt.Errorf("is another worker running with the state directory %s? %w", w.options.StateDir, err)
	}
	defer lock.Close()
	defer w.space.Reserve(w.options.StateDir)()

	conn, err := w.dial(ctx)
	if err != nil {
		return unlessEnded(ctx, err)
	}
	defer conn.Close()
	config := w.options.Config.parsed
	keep := queue.Retention{Results: config.Results.Retention, Audit: config.Audit.Retention}
	if err := conn.Found(ctx, keep); err != nil {
		return unlessEnded(ctx, err)
	}
	w.warnOfRetention(ctx, conn, keep)
	stopExtensions, err := w.wireExtensions(ctx, conn)
	if err != nil {
		return err
	}
	defer stopExtensions()
	var pools conc.WaitGroup
	defer pools.Wait()
	pooling, stopPools := context.WithCancel(ctx)
	defer stopPools()
	pools.Go(func() { w.keepPools(pooling) })

	joined := sync.OnceFunc(func() {
		w.log.Info().Str("event", "ready").Str("version", w.advert.Version).Int("protocol", w.advert.Protocol).Msg("joined the fleet")
		if ready != nil {
			ready()
		}
	})
	for {
		m := &member{Worker: w, queue: queue.NewNode(conn, w.advert, keep), sessions: map[*session]struct{}{}, tenants: map[string]*tenant{}}
		m.stranded = newStrandedIndex(m.queue, &w.advert)
		if err := m.queue.Run(ctx, m, func() {
			w.member.Store(m)
			joined()
		}); !errors.Is(err, queue.ErrDeclaredDead) {
			return err
		}
		w.log.Warn().Msg("the lease ran out: let go of all sessions, and joining again")
	}
}

// dialPatience lets a worker start before its NATS servers do.
const dialPatience = time.Minute

func (w *Worker) dial(ctx context.Context) (*queue.Conn, error) {
	for tries, began := 0, time.Now(); ; tries++ {
		conn, err := queue.Dial(queue.DialOptions{Credentials: w.creds, Dial: w.options.Dial, Log: w.log})
		if wire.CodeOf(err) != wire.CodeFleetUnavailable || time.Since(began) > dialPatience || ctx.Err() != nil {
			return conn, err
		}
		if tries == 0 {
			w.log.Warn().Err(err).Msgf("trying for %v to reach NATS", dialPatience)
		}
		pause(ctx)
	}
}

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// A member is a Worker for the length of one lease. It is the queue's Handler.
type member struct {
	*Worker
	queue    *queue.Node
	stranded *strandedIndex

	mu       sync.Mutex
	leaving  bool
	sessions map[*session]struct{}
	tenants  map[string]*tenant
}
