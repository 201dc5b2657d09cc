// Package command is the command line of the worker program.
package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/cli"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/worker"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	plugin "github.com/sandyard-project/sandyard/pkg/worker"
)

type commands struct {
	Dev   devCommand   `cmd:"" help:"Run the local fleet: NATS on loopback, generated keys and one worker." example:"dev --idle-exit 0"`
	Stop  stopCommand  `cmd:"" help:"Stop the local fleet and its sandboxes, and keep their files." example:"stop"`
	Run   runCommand   `cmd:"" help:"Join a fleet." example:"run --config config.yaml"`
	Check checkCommand `cmd:"" help:"Validate the configuration, probe its providers and print warnings." example:"check --print"`
	Init  initCommand  `cmd:"" help:"Write a commented configuration." example:"init --preset analysis"`

	cli.Common
}

type configFlag struct {
	Config string `placeholder:"FILE" help:"The configuration. Default: $SANDYARD_CONFIG, else sandyard/config.yaml in $XDG_CONFIG_HOME, else the built-in one."`
}

// Main runs the command that args name, and returns the exit status.
func Main(args []string, plugins plugin.Plugins) int {
	ballast := make([]byte, ballastBytes)
	defer runtime.KeepAlive(ballast)
	zerolog.TimeFieldFormat = time.RFC3339Nano
	parser := cli.New(&commands{}, "worker", "Runs AI agents' code, commands and package installs in sandboxes.")
	command, err := cli.Parse(parser, args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "worker: %v\n", err)
		return 2
	}
	p := program{plugins: plugins, inherited: inheritedDescriptors()}
	for _, fd := range p.inherited {
		unix.CloseOnExec(fd) // so that none can reach a sandbox
	}
	if err := command.Run(p); err != nil {
		fmt.Fprintf(os.Stderr, "worker: %v\n", err)
		return 1
	}
	return 0
}

// A program is what every command shares.
type program struct {
	plugins   plugin.Plugins
	inherited []int // descriptors
	// credentials are those of a configuration that names none.
	credentials string
}

// load makes the worker of a configuration file, or with "" of the built-in one.
func (p program) load(ctx context.Context, path string, o worker.Options) (*worker.Worker, *config.Config, error) {
	settings, err := config.Load(path)
	if err != nil {
		return nil, nil, err
	}
	o.Config, o.Plugins = settings, p.plugins
	o.Credentials = cmp.Or(o.Credentials, settings.Worker.Credentials, p.credentials)
	if path != "" {
		o.Hidden = append(o.Hidden, path)
	}
	w, err := worker.New(ctx, o)
	return w, settings, err
}

// locate returns the state directory and the configuration's path.
func (f configFlag) locate() (home, path string, err error) {
	if home, err = statedir.Home(""); err == nil {
		path, err = statedir.Config(f.Config)
	}
	return home, path, err
}

// newLog writes JSON lines. $SANDYARD_LOG=debug makes it say more.
func newLog(w io.Writer) zerolog.Logger {
	level := zerolog.InfoLevel
	if os.Getenv("SANDYARD_LOG") == "debug" {
		level = zerolog.DebugLevel
	}
	return zerolog.New(display.JSON(w)).Level(level).With().Timestamp().Logger()
}

// inheritedDescriptors lists those beyond stdio that the parent left open. Go opens its own close-on-exec.
func inheritedDescriptors() []int {
	entries, _ := os.ReadDir("/dev/fd") // with none to list, there is nothing that we could do
	var fds []int
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}
