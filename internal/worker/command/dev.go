package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/localfleet"
	"github.com/sandyard-project/sandyard/internal/fleet/natsserver"
	"github.com/sandyard-project/sandyard/internal/worker"
)

// haltTimeout covers the backstop of a job that ignores its cancel.
const haltTimeout = 30 * time.Second

type devCommand struct {
	configFlag
	IdleExit   time.Duration `default:"5m" help:"Exit after this long with no client and no sandbox awake; 0 for never."`
	Background bool          `hidden:"" help:"Started by another program."`
}

func devOptions(fleet localfleet.Fleet) worker.Options {
	return worker.Options{Credentials: fleet.WorkerCredentials(), StateDir: fleet.Path("node"), Hidden: []string{fleet.StateDirectory()}}
}

// A devFleet is the local fleet's process. Its NATS server lasts; its worker is replaced at a reload.
type devFleet struct {
	program
	service
	fleet   localfleet.Fleet
	server  *natsserver.Server
	status  localfleet.Status
	tracing trace.TracerProvider
	// background says that a program started it, and not a person.
	background bool
}

func (c *devCommand) Run(p program) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, localfleet.SignalReload, localfleet.SignalStop, syscall.SIGTERM)
	defer signal.Stop(signals)
	if c.Background {
		for _, fd := range p.inherited {
			_ = syscall.Close(fd) // whoever waits for one of these pipes should not wait for us
		}
	}
	choice, release, err := c.claim()
	if err != nil {
		return err
	}
	d := &devFleet{program: p, fleet: choice.Fleet, background: c.Background}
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

	if err = d.serve(c, choice.Config, signals); err != nil {
		log := newLog(logFile)
		log.Error().Err(err).Msg("the local fleet failed")
	}
	return err
}

// claim makes this process a fleet. A program that starts it in the background has chosen which.
func (c *devCommand) claim() (choice localfleet.Choice, release func(), err error) {
	if choice.Home, err = statedir.Home(""); err != nil {
		return choice, nil, err
	}
	if !c.Background {
		return localfleet.Claim(context.Background(), choice.Home, c.Config)
	}
	choice.Config = os.Getenv(statedir.ConfigVariable) // with no search: empty is the built-in one
	if err := choice.CheckConfig(choice.Config); err != nil {
		return choice, nil, err
	}
	release, err = choice.Own()
	return choice, release, err
}

func (d *devFleet) serve(c *devCommand, path string, signals <-chan os.Signal) (err error) {
	if d.server, err = startServer(d.fleet, d.log); err != nil {
		return err
	}
	defer d.server.Stop()
	var stopTracing func()
	d.tracing, stopTracing = startTracing(d.log)
	defer stopTracing()
	first, status, err := d.loadWorker(path)
	if err != nil {
		return err
	}
	d.status = status
	d.status.Pinned = !c.Background && path != ""
	defer func() { err = errors.Join(err, d.stop()) }()
	if err := d.startWorker(first); err != nil {
		return err
	}

	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for lastBusy := time.Now(); ; {
		select {
		case err := <-d.left:
			return d.ended(err)
		case <-tick.C:
			if !d.worker.Idle() || d.server.Clients() > worker.Connections {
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
func (d *devFleet) loadWorker(path string) (next successor, status localfleet.Status, err error) {
	status = localfleet.Status{Address: d.server.Address(), Config: localfleet.SourceOf(path), Origin: localfleet.OriginOf(path)}
	o := devOptions(d.fleet)
	o.Log, o.Tracing, o.Dial = d.log, d.tracing, d.server.Dial
	w, settings, err := d.load(context.Background(), path, o)
	if err != nil {
		return next, status, err
	}
	if d.background { // in the foreground it keeps the variables that a person gave it
		status.Variables = localfleet.VariablesOf(settings.SecretVariables())
	}
	next, err = d.prepare(w, settings.Worker.Listen)
	return next, status, err
}

// startWorker returns once the worker has joined.
func (d *devFleet) startWorker(next successor) error {
	ready := make(chan struct{})
	if err := d.start(context.Background(), next, func() { close(ready) }); err != nil {
		return err
	}
	select {
	case <-ready:
		return d.fleet.Announce(d.status)
	case err := <-d.left:
		return d.ended(err)
	}
}

// reload keeps the worker that it has if the new configuration is bad.
func (d *devFleet) reload() error {
	request, asked := d.fleet.TakeReloadRequest()
	if !asked {
		request.Path = d.status.Config.Path
	}
	refuse := func(why error) error {
		d.logRefusal(why)
		d.status.Reload, d.status.Error = request.Token, why.Error()
		d.status.Variables = localfleet.VariablesOf(slices.Collect(maps.Keys(d.status.Variables))) // some may be new
		return d.fleet.Announce(d.status)
	}
	if err := d.fleet.CheckConfig(request.Path); err != nil {
		return refuse(err)
	}
	if err := d.fleet.TakeVariables(request); err != nil {
		return refuse(err)
	}
	next, status, err := d.loadWorker(request.Path)
	if err != nil {
		return refuse(err)
	}
	status.Reload, status.Pinned = request.Token, d.status.Pinned && request.Path != ""
	d.status = status
	return d.startWorker(next)
}

func (d *devFleet) halt(why string) error {
	d.log.Info().Str("event", "stop").Msgf("the local fleet stops: %s", why)
	ctx, cancel := context.WithTimeout(context.Background(), haltTimeout)
	defer cancel()
	if err := d.worker.Halt(ctx); err != nil {
		return fmt.Errorf("stop the sandboxes: %w", err)
	}
	return nil
}
