package workercli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/internal/localfleet"
	"github.com/sandyard-project/sandyard/internal/natsserver"
	"github.com/sandyard-project/sandyard/internal/statedir"
	"github.com/sandyard-project/sandyard/pkg/worker"
)

// haltPatience covers the backstop of a job that ignores its cancel.
const haltPatience = 30 * time.Second

type devCommand struct {
	configFlag
	IdleExit   time.Duration `default:"5m" help:"Exit after this long with no client and no sandbox awake; 0 for never."`
	Background bool          `hidden:"" help:"Started by another program."`
}

func devOptions(fleet localfleet.Fleet) worker.Options {
	return worker.Options{Credentials: fleet.WorkerCredentials(), StateDir: fleet.Path("node"), Hidden: []string{fleet.Home}}
}

// A devFleet is the local fleet's process. Its NATS server lasts; its worker is replaced at a reload.
type devFleet struct {
	program
	fleet   localfleet.Fleet
	log     zerolog.Logger
	server  *natsserver.Server
	status  localfleet.Status
	tracing trace.TracerProvider

	worker     *worker.Worker
	stopProbes func()
	leave      context.CancelFunc
	left       chan error // gets what the worker's Run returns
}

func (c *devCommand) Run(p program) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, localfleet.SignalReload, localfleet.SignalStop, syscall.SIGTERM)
	defer signal.Stop(signals)
	if c.Background {
		for _, fd := range p.inherited {
			_ = syscall.Close(fd) // whoever waits for one of these pipes should not wait for us
		}
		if os.Getenv(statedir.ConfigVariable) == "" { // which is how our starter says that it has no file
			_ = os.Unsetenv(statedir.ConfigVariable)
		}
	}
	home, path, err := c.locate()
	if err != nil {
		return err
	}
	d := &devFleet{program: p, fleet: localfleet.Fleet{Home: home}}
	release, err := d.fleet.Own()
	if err != nil {
		return err
	}
	defer release()
	file, err := openLog(d.fleet.LogPath())
	if err != nil {
		return err
	}
	defer func() { file.Close() }()
	logFile := zerolog.SyncWriter(file)
	if d.log = newLog(logFile); !c.Background {
		d.log = newLog(io.MultiWriter(logFile, os.Stderr))
	}

	if err = d.serve(c, path, signals); err != nil {
		log := newLog(logFile)
		log.Error().Err(err).Msg("the local fleet failed")
	}
	return err
}

func (d *devFleet) serve(c *devCommand, path string, signals <-chan os.Signal) (err error) {
	if d.server, err = startServer(d.fleet, d.log); err != nil {
		return err
	}
	defer d.server.Stop()
	var stopTracing func()
	if d.tracing, stopTracing, err = startTracing(d.log); err != nil {
		return err
	}
	defer stopTracing()
	w, listen, source, err := d.loadWorker(path)
	if err != nil {
		return err
	}
	d.status = localfleet.Status{Address: d.server.Address(), Config: source, Pinned: !c.Background && path != ""}
	defer func() { err = errors.Join(err, d.stopWorker()) }()
	if err := d.startWorker(w, listen); err != nil {
		return err
	}

	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for lastBusy := time.Now(); ; {
		select {
		case err := <-d.left:
			d.left = nil
			return err
		case <-tick.C:
			if !d.worker.Idle() || d.server.Clients() > 1 { // one is the worker
				lastBusy = time.Now()
			}
			if _, err := os.Stat(d.fleet.Path("lock")); os.IsNotExist(err) {
				return d.halt("its state directory was removed")
			}
			if c.IdleExit > 0 && time.Since(lastBusy) > c.IdleExit {
				d.log.Info().Str("event", "idle_exit").Msg("the local fleet is idle, and exits")
				return d.fleet.Withdraw()
			}
		case sig := <-signals:
			switch sig {
			case localfleet.SignalReload:
				if err := d.reload(); err != nil {
					return err
				}
			case localfleet.SignalStop:
				return errors.Join(d.fleet.Retire(), d.halt("it was told to"))
			default:
				return d.fleet.Withdraw()
			}
		}
	}
}

// loadWorker notes the file's identity first, so that an edit meanwhile costs only another reload.
func (d *devFleet) loadWorker(path string) (w *worker.Worker, listen string, source localfleet.Source, err error) {
	source = localfleet.SourceOf(path)
	o := devOptions(d.fleet)
	o.Log, o.Tracing, o.Dial = d.log, d.tracing, d.server.Dial
	w, config, err := d.load(context.Background(), path, o)
	if err != nil {
		return nil, "", source, err
	}
	return w, config.Listen(), source, nil
}

func (d *devFleet) startWorker(w *worker.Worker, listen string) (err error) {
	if d.stopProbes, err = serveProbes(listen, w.Handler(), d.log); err != nil {
		return err
	}
	ctx, leave := context.WithCancel(context.Background())
	ready, left := make(chan struct{}), make(chan error, 1)
	go func() { left <- w.Run(ctx, func() { close(ready) }) }()
	select {
	case <-ready:
		d.worker, d.leave, d.left = w, leave, left
		return d.fleet.Announce(d.status)
	case err := <-left:
		leave()
		return err
	}
}

// stopWorker leaves the sandboxes and their jobs running.
func (d *devFleet) stopWorker() error {
	if d.left == nil {
		return nil
	}
	defer d.stopProbes()
	d.leave()
	err := <-d.left
	d.left = nil
	return err
}

// reload keeps the worker that it has if the new configuration is bad.
func (d *devFleet) reload() error {
	request, asked := d.fleet.TakeReloadRequest()
	if !asked {
		request.Path = d.status.Config.Path
	}
	d.status.Reload, d.status.Error = request.Token, ""
	w, listen, source, err := d.loadWorker(request.Path)
	if err != nil {
		d.log.Error().Err(err).Msg("did not reload the configuration")
		d.status.Error = err.Error()
		return d.fleet.Announce(d.status)
	}
	if err := d.stopWorker(); err != nil {
		return err
	}
	d.status.Pinned = d.status.Pinned && source.Path == d.status.Config.Path
	d.status.Config = source
	return d.startWorker(w, listen)
}

func (d *devFleet) halt(why string) error {
	d.log.Info().Str("event", "stop").Msgf("the local fleet stops: %s", why)
	ctx, cancel := context.WithTimeout(context.Background(), haltPatience)
	defer cancel()
	if err := d.worker.Halt(ctx); err != nil {
		return fmt.Errorf("stop the sandboxes: %w", err)
	}
	return nil
}
