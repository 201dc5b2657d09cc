// Package worker serves a fleet's requests. It connects the packages below it, which do the work:
// docs/architecture.md follows one request through them.
package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/common/version"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/jobio"
	"github.com/sandyard-project/sandyard/internal/worker/pool"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/internal/worker/scopelock"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/daytona"
	"github.com/sandyard-project/sandyard/pkg/providers/docker"
	"github.com/sandyard-project/sandyard/pkg/providers/e2b"
	"github.com/sandyard-project/sandyard/pkg/providers/ec2ssm"
	"github.com/sandyard-project/sandyard/pkg/providers/kubernetes"
	"github.com/sandyard-project/sandyard/pkg/providers/local"
	"github.com/sandyard-project/sandyard/pkg/providers/subprocess"
	"github.com/sandyard-project/sandyard/pkg/wire"
	plugin "github.com/sandyard-project/sandyard/pkg/worker"
)

// Options say how to make a Worker.
type Options struct {
	// Config and StateDir are required.
	Config *config.Config
	// Credentials is the path of the worker's credentials file, which may be the
	// one that Config names. Without it a Worker can check, but not Run.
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
	options     Options
	credentials *creds.Credentials
	log         zerolog.Logger
	advert      wire.Advert
	profiles    *profile.Set
	registry    *prometheus.Registry
	metrics     *report.Metrics

	concurrency *capacity.Semaphore
	sandboxes   *capacity.SandboxLimiter
	memory      *capacity.MemoryWatch
	pool        *pool.Pool
	bucket      snapshot.Blobs // nil unless snapshots go to S3
	output      *jobio.Budget
	locks       scopelock.Locks
	space       diskspace.Watcher
	halting     *event.Latch
	pins        job.Pins
	leaving     atomic.Bool
	member      atomic.Pointer[member] // once it has joined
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
	if o.Tracing == nil {
		o.Tracing = noop.NewTracerProvider()
	}
	node, err := nodeID(o.StateDir)
	if err != nil {
		return nil, err
	}
	settings := o.Config.Worker
	w := &Worker{
		options: o, log: o.Log.With().Str("node", node).Logger(), registry: prometheus.NewRegistry(),
		advert:      wire.Advert{Node: node, Version: version.String(), Protocol: settings.MaxProtocol, DefaultProfile: o.Config.DefaultProfile, Architecture: runtime.GOARCH},
		concurrency: capacity.NewSemaphore(settings.Concurrency), sandboxes: capacity.NewSandboxLimiter(settings.MaxSandboxes),
		output: jobio.NewBudget(), halting: event.NewLatch(),
	}
	if w.credentials, err = loadCredentials(o.Credentials); err != nil {
		return nil, err
	}
	if w.bucket, err = w.openBucket(ctx); err != nil {
		return nil, err
	}
	factories := map[string]providers.Factory{
		"local": local.New, "subprocess": subprocess.New, "docker": docker.New, "kubernetes": kubernetes.New,
		"daytona": daytona.New, "e2b": e2b.New, "ec2_ssm": ec2ssm.New,
	}
	maps.Copy(factories, o.Plugins.Providers)
	w.profiles, err = profile.Load(ctx, profile.Options{
		Config: o.Config, Node: node, Guest: o.Guest, StateDir: o.StateDir, CredentialsPath: o.Credentials, Hidden: o.Hidden,
		Credentials: w.credentials, Providers: factories, Rules: o.Plugins.Rules, Locks: &w.locks, Log: w.log,
	})
	if err != nil {
		return nil, err
	}
	for _, p := range w.profiles.All() {
		w.advert.Profiles = append(w.advert.Profiles, p.ServedAt(w.advert.Protocol))
	}
	if w.advert.Protocol >= wire.Protocol8 {
		w.advert.SealingKey = new(w.profiles.OpeningKeys()[0].Public())
	}
	w.pool = pool.New(node, filepath.Join(o.StateDir, "pool"), w.profiles.All(), w.log)
	w.memory = &capacity.MemoryWatch{
		BudgetMB: settings.MemoryMB, Limiter: w.sandboxes, Log: w.log,
		Processes: func() map[string][]int { return w.space.Processes(w.pool.OnOffer()) },
	}
	w.metrics = report.NewMetrics(w.registry)
	w.registry.MustRegister(probes{w}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return w, nil
}

// Advert returns what the worker tells agents that it serves. The caller must not change its profiles.
func (w *Worker) Advert() wire.Advert { return w.advert }

// Expansions returns the hosts that `registries` and `github` stand for in a
// profile's network_allow. Finding them may start a sandbox, which it removes.
func (w *Worker) Expansions(ctx context.Context, profile string, progress func(string)) (map[string][]string, error) {
	return w.profiles.Expansions(ctx, profile, progress)
}

// CheckWritableRoot says, for each profile whose provider can give root on some hosts, what it lacks here. That is nil if it can.
// Profiles of one type may differ, as in their engine or runtime.
func (w *Worker) CheckWritableRoot(ctx context.Context) map[string]error {
	lacks := map[string]error{}
	for _, p := range w.profiles.All() {
		if checker := p.Abilities.RootChecker; checker != nil {
			lacks[p.Config.Name] = checker.CheckWritableRoot(ctx)
		}
	}
	return lacks
}

// Handler serves /metrics for Prometheus, /healthz for as long as the process
// lives, and /readyz while the worker takes new sessions. It asks for no credentials.
func (w *Worker) Handler() http.Handler { return probes{w}.handler() }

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
	lock, err := statedir.TryLock(lockPath(w.options.StateDir))
	if err != nil {
		return fmt.Errorf("is another worker running with the state directory %s? %w", w.options.StateDir, err)
	}
	defer lock.Close()
	defer w.space.Reserve(w.options.StateDir)()
	conn, err := w.dial(ctx)
	if err == nil {
		defer conn.Close()
		err = w.serve(ctx, conn, ready)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// dialTimeout lets a worker start before its NATS servers do.
const dialTimeout = time.Minute

func (w *Worker) dial(ctx context.Context) (*queue.Conn, error) {
	warn := sync.OnceFunc(func() { w.log.Warn().Msgf("trying for %v to reach NATS", dialTimeout) })
	conn, err := backoff.Retry(ctx, func() (*queue.Conn, error) {
		conn, err := w.connect()
		if wire.CodeOf(err) != wire.CodeFleetUnavailable {
			return conn, backoff.Permanent(err)
		}
		warn()
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(dialTimeout))
	if err != nil {
		return nil, backoff.AsRetryError(err).LastErr
	}
	return conn, nil
}

// serve joins the fleet again whenever its lease has run out.
func (w *Worker) serve(ctx context.Context, conn *queue.Conn, ready func()) (err error) {
	settings := w.options.Config
	keep := queue.Retention{Results: settings.Results.Retention, Audit: settings.Audit.Retention}
	if err := conn.Servers().Check(ctx); err != nil {
		return err
	}
	if err := conn.Bootstrap(ctx, keep); err != nil {
		return err
	}
	warnOfRetention(ctx, conn, keep, w.log)
	snapshots, release, err := w.openSnapshots(ctx, conn)
	if err != nil {
		return err
	}
	defer release()
	registry := extension.Registry{Store: conn.Extensions(), Trust: w.credentials.Trust}
	var modules *extension.Runtime
	if settings.Extensions.Enabled {
		if modules, err = extension.NewRuntime(ctx, registry, settings.Extensions.MemoryMB, w.log); err != nil {
			return err
		}
		defer func() { _ = modules.Close() }() // it holds only memory
	}

	var background conc.WaitGroup
	defer background.Wait()
	preparing, stop := w.halting.Until(ctx, nil)
	defer stop()
	background.Go(func() { w.memory.Run(preparing) })
	background.Go(func() { w.pool.Fill(preparing) })
	background.Go(func() { w.profiles.Survey(preparing) })
	staying, leave := context.WithCancel(context.WithoutCancel(ctx))
	var leaver conc.WaitGroup
	defer leaver.Wait()
	defer leave()
	leaver.Go(func() {
		defer leave()
		if event.Await(staying, ctx.Done(), nil) == nil {
			w.prepareToLeave(staying)
			background.Wait() // the spare sandboxes are removed while there is still a worker
		}
	})
	joined := sync.OnceFunc(func() {
		w.log.Info().Str("event", "ready").Str("version", w.advert.Version).Int("protocol", w.advert.Protocol).Msg("joined the fleet")
		if ready != nil {
			ready()
		}
	})
	for {
		m := newMember(w, queue.NewNode(conn, w.advert, keep), snapshots, registry, modules)
		err := m.node.Run(staying, m, func() {
			w.member.Store(m)
			joined()
		})
		if !errors.Is(err, queue.ErrDeclaredDead) {
			return err
		}
		w.log.Warn().Msg("the lease ran out: let go of all sessions, and joining again")
	}
}

// Halt cancels the running jobs and stops the sandboxes of a worker that is in
// Run, keeping their files. It starts no job afterwards; the caller ends Run.
func (w *Worker) Halt(ctx context.Context) error {
	w.halting.Set()
	return w.sandboxes.AwaitEmpty(ctx)
}

// StopSandboxes stops every sandbox of this node, and keeps their files. It is
// for a worker that is not in Run; one that is has Halt.
func (w *Worker) StopSandboxes(ctx context.Context) error {
	all, err := w.profiles.Providers(ctx)
	for _, provider := range all {
		listings, failure := provider.List(ctx)
		err = errors.Join(err, failure)
		for _, sandbox := range listings {
			if sandbox.Running {
				err = errors.Join(err, provider.Stop(ctx, sandbox.Handle))
			}
		}
	}
	return err
}
