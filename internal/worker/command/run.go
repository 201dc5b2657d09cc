package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/worker"
	"github.com/sandyard-project/sandyard/internal/worker/config"
)

type runCommand struct {
	configFlag
	Listen string `placeholder:"HOST:PORT" help:"Serve /metrics, /healthz and /readyz there. Default: worker.listen."`

	MoveOnSigterm bool `help:"On SIGTERM, first move the local and Docker sessions to other workers, with their files. For a node that will not come back."`
}

// nodeOptions are those of a worker that joins a fleet. Its state is apart from the local fleet's.
func nodeOptions(home string) worker.Options {
	return worker.Options{StateDir: filepath.Join(home, "node"), Hidden: []string{home}}
}

// loadMember is load for a worker that must have a fleet's credentials.
func (p program) loadMember(ctx context.Context, path string, o worker.Options) (w *worker.Worker, settings *config.Config, err error) {
	if named := os.Getenv(creds.Variable); named != "" {
		if p.credentials, err = filepath.Abs(named); err != nil {
			return nil, nil, err
		}
	}
	w, settings, err = p.load(ctx, path, o)
	if err == nil && settings.Worker.Credentials == "" && p.credentials == "" {
		err = errors.New("joining a fleet takes a worker's credentials file: set worker.credentials in the configuration, or " +
			creds.Variable + "; for one machine, `worker dev` needs none")
	}
	return w, settings, err
}

// A fleetNode is the process of `worker run`. Its worker is replaced at a reload.
type fleetNode struct {
	program
	service
	command *runCommand
	options worker.Options
	// path is that of the configuration, or empty for the built-in one.
	path string
}

func (c *runCommand) Run(p program) (err error) {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP) // for good: one that came during the hand-over would end the process
	var current atomic.Pointer[worker.Worker]
	ctx, stop := untilSignal(func(ctx context.Context, received os.Signal) {
		if w := current.Load(); w != nil && c.MoveOnSigterm && received == syscall.SIGTERM {
			signal.Ignore(syscall.SIGHUP) // the worker of a reload would take sessions again
			w.MoveSessions(ctx)
		}
	})
	defer stop()
	home, path, err := c.locate()
	if err != nil {
		return err
	}
	n := &fleetNode{program: p, command: c, options: nodeOptions(home), path: path}
	n.log = newLog(os.Stderr)
	tracing, stopTracing := startTracing(n.log)
	defer stopTracing()
	n.options.Log, n.options.Tracing = n.log, tracing
	first, err := n.loadWorker(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.stop()) }()
	for err = n.start(ctx, first, nil); err == nil; {
		current.Store(n.worker)
		select {
		case err := <-n.left:
			return n.ended(err)
		case <-reload:
			err = n.reload(ctx)
		}
	}
	return err
}

// untilSignal returns a context that ends once SIGINT or SIGTERM has come, and first has returned. A second signal ends the process at once.
func untilSignal(first func(context.Context, os.Signal)) (context.Context, context.CancelFunc) {
	ctx, stop := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		defer stop()
		select {
		case received := <-signals:
			signal.Stop(signals)
			first(ctx, received)
		case <-ctx.Done():
			signal.Stop(signals)
		}
	}()
	return ctx, stop
}

// reload keeps the worker that it has if the new configuration is bad.
func (n *fleetNode) reload(ctx context.Context) error {
	if ctx.Err() != nil {
		return nil
	}
	next, err := n.loadWorker(ctx)
	if err != nil {
		n.logRefusal(err)
		return nil
	}
	return n.start(ctx, next, func() { n.log.Info().Str("event", "reloaded").Msg("reloaded the configuration") })
}

// loadWorker finds, while the present worker still serves, all that would keep the next from joining.
func (n *fleetNode) loadWorker(ctx context.Context) (next successor, err error) {
	path := n.path
	if path == "" { // a file may have been made in the default place
		if _, path, err = n.command.locate(); err != nil {
			return next, err
		}
	}
	w, settings, err := n.loadMember(ctx, path, n.options)
	switch {
	case err != nil, n.worker == nil:
	case settings.Blank():
		err = fmt.Errorf("%s holds no keys, as if it were half written; for the built-in configuration, write `profiles: {default: {}}`", path)
	default:
		err = w.CheckReplaces(n.worker)
	}
	if err == nil {
		next, err = n.prepare(w, cmp.Or(n.command.Listen, settings.Worker.Listen))
	}
	if err == nil {
		n.path = path
	}
	return next, err
}
