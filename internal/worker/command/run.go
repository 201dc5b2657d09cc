package command

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/worker"
)

type runCommand struct {
	configFlag
	Listen string `placeholder:"HOST:PORT" help:"Serve /metrics, /healthz and /readyz there. Default: worker.listen."`
}

// nodeOptions are those of a worker that joins a fleet. Its state is apart from the local fleet's.
func nodeOptions(home string) worker.Options {
	return worker.Options{StateDir: filepath.Join(home, "node"), Hidden: []string{home}}
}

func (c *runCommand) Run(p program) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal does not wait for the hand-over
	home, path, err := c.locate()
	if err != nil {
		return err
	}
	if named := os.Getenv(creds.Variable); named != "" {
		if p.credentials, err = filepath.Abs(named); err != nil {
			return err
		}
	}
	o := nodeOptions(home)
	o.Log = newLog(os.Stderr)
	tracing, stopTracing, err := startTracing(o.Log)
	if err != nil {
		return err
	}
	defer stopTracing()
	o.Tracing = tracing
	w, settings, err := p.load(ctx, path, o)
	if err != nil {
		return err
	}
	if settings.Worker.Credentials == "" && p.credentials == "" {
		return errors.New("joining a fleet takes a worker's credentials file: set worker.credentials in the configuration, or " +
			creds.Variable + "; for one machine, `worker dev` needs none")
	}
	stopProbes, err := serveProbes(cmp.Or(c.Listen, settings.Worker.Listen), w.Handler(), o.Log)
	if err != nil {
		return err
	}
	defer stopProbes()
	return w.Run(ctx, nil)
}
