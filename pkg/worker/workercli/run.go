package workercli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/creds"
	"github.com/sandyard-project/sandyard/pkg/worker"
)

type runCommand struct {
	configFlag
}

// nodeOptions are those of a worker that joins a fleet. Its state is apart from the local fleet's.
func nodeOptions(home string) worker.Options {
	o := worker.Options{StateDir: filepath.Join(home, "node"), Hidden: []string{home}}
	if path, err := filepath.Abs(os.Getenv(creds.Variable)); err == nil && os.Getenv(creds.Variable) != "" {
		o.Hidden = append(o.Hidden, path)
	}
	return o
}

func (c *runCommand) Run(p program) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	home, path, err := c.locate()
	if err != nil {
		return err
	}
	o := nodeOptions(home)
	o.Log = newLog(os.Stderr)
	w, config, err := p.load(ctx, path, o)
	if err != nil {
		return err
	}
	credentials := cmp.Or(config.Credentials(), os.Getenv(creds.Variable))
	if credentials == "" {
		return errors.New("joining a fleet takes a worker's credentials file: set worker.credentials in the configuration, or " +
			creds.Variable + "; for one machine, `worker dev` needs none")
	}
	return w.Run(ctx, credentials, nil)
}
