// Package guest is the program that lives in every sandbox. Its subpackages
// hold the stream's protocol, its two ends, and the sandbox's confinement.
package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/buildcopy"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/files"
	"github.com/sandyard-project/sandyard/internal/guest/memory"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The guest's subcommands.
const (
	// CommandServe reads a Config from stdin, and serves workers.
	CommandServe = "serve"
	// CommandFile carries out one file operation, as a job.
	CommandFile = "file"
	// CommandForward takes a port, and carries connections to it, as a job.
	CommandForward = "forward"
	// CommandContainer serves workers as pid 1 of a container: see Container.Args.
	CommandContainer = "container"
	// CommandNest is pid 1 of a container whose sandbox has a writable root: see Nested.Args. It starts CommandNested, which serves workers.
	CommandNest   = "nest"
	CommandNested = "nested"
	// CommandReclaim takes folders that a nested sandbox had, and readies them for one with a read-only root.
	CommandReclaim = "reclaim"
	// CommandRedirect adds the rules of standin.Redirect to a container's network, which it has joined. CommandProbeRedirect tries that in its own.
	CommandRedirect      = "redirect"
	CommandProbeRedirect = "probe-redirect"
	// CommandStores takes variables beside the image's, and prints a trust.Snapshot.
	CommandStores = "stores"
	// CommandInstall takes a path to copy the guest to, then folders to make.
	CommandInstall = "install"
	// CommandInstallIfCutOff is CommandInstall in a pod that must have no network. It first takes the address of a witness, or "".
	CommandInstallIfCutOff = "install-if-cut-off"
	// CommandWitness takes a port, and accepts connections on it.
	CommandWitness = "witness"
	// CommandRelay takes a network and an address, and joins its stdio to the guest that listens there.
	CommandRelay = "relay"
	// CommandMeasure takes folders, and prints the bytes that they take up.
	CommandMeasure = "measure"
	// CommandErase takes folders, and removes what they hold. It skips any that is missing or a link.
	CommandErase = "erase"
	// CommandVolume captures or fills a volume for the worker on its stdio: see VolumeArgs.
	CommandVolume = "volume"
)

// UnknownCommand begins the error that every version gives for a subcommand that it lacks.
const UnknownCommand = "this program is started by a worker, inside each sandbox"

// FirstFile is the descriptor of the first file that a guest inherits beyond stdio.
const FirstFile = 3

// umask is that of the guest and its jobs, whatever the worker's.
const umask = 0o022

// linger is how long a guest stays with no worker and no job.
const linger = time.Hour

// A Config tells a guest how to run. It comes on stdin, which no job can read,
// and only once the guest's parent has recorded the guest; so one whose parent
// died before that exits.
type Config struct {
	// Files counts the descriptors passed on purpose, from FirstFile up.
	Files int
	// Listener is the descriptor of a listening socket. With none, the guest
	// exits once it is set up, which shows that it can be.
	Listener int
	// MustRedirect has such a guest fail if programs could reach the broker only through the proxy.
	MustRedirect bool

	Family process.Family
	// Workspace, Temp and Executable are paths as jobs see them.
	Workspace, Temp, Executable string
	// Pids is the limit on processes and threads, for error messages.
	Pids int64
	// PolledMemoryMB, unless zero, is a limit that no cgroup holds, so the guest must.
	// MemoryTally is then the descriptor of a file whose size is to count its kills.
	PolledMemoryMB int64
	MemoryTally    int
	// Image is nil if the sandbox has the host's programs.
	Image *Image
	// Plan confines the guest. Nil leaves it an ordinary process.
	Plan *confine.Plan
}

// An Image is what a sandbox's image says of its jobs.
type Image = server.Image

// Main runs a subcommand, on a goroutine that is locked to the main thread.
func Main(args []string) error {
	switch {
	case len(args) == 1 && args[0] == CommandServe:
		return serve()
	case len(args) == 1 && args[0] == CommandFile:
		return files.Serve(os.NewFile(FirstFile, "task"), os.Stdin, os.Stdout, os.Stderr)
	case len(args) == 2 && args[0] == CommandForward:
		return server.Forward(args[1], os.Stdin, os.Stdout)
	case len(args) == 2 && args[0] == CommandContainer:
		return serveContainer(args[1])
	case len(args) == 2 && args[0] == CommandNest:
		return nest(args[1])
	case len(args) == 2 && args[0] == CommandNested:
		return serveNested(args[1])
	case len(args) >= 2 && args[0] == CommandReclaim:
		return reclaim(args[1:])
	case len(args) == 1 && args[0] == CommandRedirect:
		return standin.Redirect()
	case len(args) == 1 && args[0] == CommandProbeRedirect:
		return probeRedirect()
	case len(args) >= 1 && args[0] == CommandStores:
		return printStores(args[1:])
	case len(args) >= 2 && args[0] == CommandInstall:
		return install(args[1], args[2:])
	case len(args) >= 3 && args[0] == CommandInstallIfCutOff:
		if err := awaitCutOff(args[1]); err != nil {
			return err
		}
		return install(args[2], args[3:])
	case len(args) == 2 && args[0] == CommandWitness:
		return serveWitness(args[1])
	case len(args) == 3 && args[0] == CommandRelay:
		return relay(args[1], args[2])
	case len(args) >= 2 && args[0] == CommandMeasure:
		return measure(args[1:])
	case len(args) >= 1 && args[0] == buildcopy.Command:
		return buildcopy.Serve(args[1:], os.Stdin, os.Stdout)
	case len(args) >= 2 && args[0] == CommandErase:
		return erase(args[1:])
	case len(args) == 2 && args[0] == CommandVolume:
		return serveVolume(args[1])
	}
	return errors.New(UnknownCommand + "; to run something, use submit")
}

func serve() error {
	// Few threads, whatever the host's size; two, so that a fork holds nothing up.
	runtime.GOMAXPROCS(2)
	if os.Getpid() == 1 { // and so in a network namespace of its own
		go func() { _ = standin.Redirect() }() // while it waits for its sandbox and builds its root
	}
	if isSpare() {
		if err := prepareSpare(); err != nil {
			return err
		}
		if err := awaitFiles(); err != nil {
			return err
		}
	}
	var config Config
	if encoded, err := io.ReadAll(os.Stdin); err != nil {
		return err
	} else if err := wire.Unmarshal(encoded, &config); err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	if config.Image != nil && len(wire.Marshal(config.Image.Env)) > stream.MaxImageEnvBytes {
		return fmt.Errorf("the image's variables are over the limit of %d bytes", stream.MaxImageEnvBytes)
	}
	if err := shedInheritance(config.Files); err != nil {
		return err
	}
	setLimits()
	supervisor, err := config.supervise()
	if err == nil && config.MustRedirect {
		err = standin.Redirect()
	}
	if err != nil || config.Listener == 0 {
		return err
	}
	socket := os.NewFile(uintptr(config.Listener), "listener")
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	socket.Close()

	var limit *memory.Limit
	if config.PolledMemoryMB > 0 && config.Plan != nil {
		limit = memory.Enforce(config.PolledMemoryMB, os.NewFile(uintptr(config.MemoryTally), "tally"))
	}
	s := server.New(config.serverOptions(supervisor, limit))
	go server.Accept(listener, func(conn net.Conn) { s.Attach(conn) }) // so the last worker to connect is the one that stays
	<-s.Abandoned()
	listener.Close()
	supervisor.KillAll()
	return nil
}

// serverOptions takes a nil limit if memory is not polled.
func (c *Config) serverOptions(supervisor *process.Supervisor, limit *memory.Limit) server.Options {
	start := func(spec process.Spec) (*process.Process, error) {
		p, err := supervisor.Start(spec)
		if err == nil {
			confine.PreferForOOM(p.Pid())
			limit.Wake()
		}
		return p, err
	}
	options := server.Options{
		Start: start, Survivors: supervisor.Survivors, Began: limit.Wake,
		Workspace: c.Workspace, Temp: c.Temp, Pids: c.Pids, Linger: linger, Image: c.Image, Confined: c.Plan != nil,
		Redirected: c.Plan != nil && standin.Redirect() == nil,
		FileHelper: []string{c.Executable, CommandFile}, ForwardHelper: []string{c.Executable, CommandForward},
	}
	if c.Plan != nil { // it is pid 1
		options.Pause = process.PauseNamespace
	}
	return options
}

func (c *Config) supervise() (*process.Supervisor, error) {
	if c.Plan != nil {
		return confine.Enter(c.Plan, c.Family)
	}
	return process.NewSupervisor(process.Options{Family: c.Family})
}

// shedInheritance keeps from jobs what the worker happened to have: its umask,
// its ignored signals, and any descriptors that were leaked to it.
func shedInheritance(passed int) error {
	syscall.Umask(umask)
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		switch {
		case err != nil, fd < FirstFile, flags&unix.FD_CLOEXEC != 0: // not inherited
		case fd < FirstFile+passed:
			unix.CloseOnExec(fd)
		default:
			_ = unix.Close(fd)
		}
	}
	return err
}
