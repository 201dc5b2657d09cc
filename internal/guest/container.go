package guest

import (
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/duplex"
	"github.com/sandyard-project/sandyard/internal/guest/memory"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/internal/guest/volume"
	"github.com/sandyard-project/sandyard/pkg/process"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Container tells a guest how to be pid 1 of a container that someone else
// has confined. It travels as an argument, which jobs can read, so it holds no secret.
type Container struct {
	// Network and Address are where to listen for workers, who must then prove
	// that they are of Fleet and mean Scope. Without them, workers come over stdio.
	Network string         `msgpack:"network,omitempty"`
	Address string         `msgpack:"address,omitempty"`
	Fleet   wire.PublicKey `msgpack:"fleet"`
	Scope   wire.Digest    `msgpack:"scope"`
	// Pids is the limit on processes and threads, for error messages.
	Pids int64 `msgpack:"pids,omitempty"`
	// PolledMemoryMB, unless zero, is a limit that the engine cannot hold, so the guest must.
	PolledMemoryMB int64 `msgpack:"polled_memory_mb,omitempty"`
	// SessionImage says that the session chose the image, so that its variables and working directory apply.
	SessionImage bool `msgpack:"session_image,omitempty"`
	// Dir is that directory, if the worker knows it. Otherwise it is the one that the guest starts in, unless that is the root.
	Dir string `msgpack:"dir,omitempty"`
	// Resolves says that resolv.conf names the guest, and that a worker has CommandRedirect run before it allows a name.
	Resolves bool `msgpack:"resolves,omitempty"`
	// Stores, if set, is the path of a trust.Snapshot whose folders the engine has covered.
	Stores string `msgpack:"stores,omitempty"`
	// Config, if set, takes the place of the variables and the working directory of a session's image.
	Config *Image `msgpack:"config,omitempty"`
	// Volume, if set, is where the guest sees all of its volume, and so can capture and fill it.
	Volume string `msgpack:"volume,omitempty"`
}

// Args returns the arguments that start such a guest.
func (c Container) Args() []string {
	return []string{CommandContainer, encodeArgument(c)}
}

func serveContainer(argument string) error {
	runtime.GOMAXPROCS(2)
	var c Container
	if err := decodeArgument(argument, &c); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	image, err := c.image()
	if err != nil {
		return err
	}
	if err := shedInheritance(0); err != nil {
		return err
	}
	supervisor, err := confine.Harden(process.NewFamily())
	if err != nil {
		return err
	}
	config := &Config{Workspace: wire.Workspace, Temp: confine.Temp, Executable: self, Pids: c.Pids, PolledMemoryMB: c.PolledMemoryMB, Image: image}
	options := containerOptions(config, supervisor)
	if err := c.prepareEgress(&options); err != nil {
		return err
	}
	if c.Volume != "" {
		options.ServeVolume = volume.Volume{Path: c.Volume}.Serve
	}
	s := server.New(options)

	ended := make(chan error, 1)
	if c.Address == "" {
		go func() { ended <- duplex.Serve(os.Stdin, os.Stdout, duplex.DefaultTiming, s.Attach) }()
	} else {
		listener, err := net.Listen(c.Network, c.Address)
		if err != nil {
			return err
		}
		go server.Accept(listener, c.onlyWorkers(s.Attach))
	}
	return awaitEnd(s, ended)
}

// containerOptions are for a guest that shares the container's memory limit with its jobs.
func containerOptions(config *Config, supervisor *process.Supervisor) server.Options {
	var limit *memory.Limit
	memoryKills := confine.MemoryKills
	if config.PolledMemoryMB > 0 {
		limit = memory.Enforce(config.PolledMemoryMB, nil)
		memoryKills = limit.Kills
	}
	options := config.serverOptions(supervisor, limit)
	options.MemoryKills, options.Pause = memoryKills, process.PauseNamespace
	if config.Image == nil {
		options.ImageEnv = imageEnv()
	}
	return options
}

// awaitEnd returns when workers have abandoned the guest, or its stdin has ended.
func awaitEnd(s *server.Server, ended <-chan error) error {
	select {
	case <-s.Abandoned():
		return nil
	case err := <-ended:
		return fmt.Errorf("read stdin: %w", err)
	}
}

// onlyWorkers passes on the connections that prove themselves. If jobs keep
// many others open the oldest are dropped, so a worker still gets its chance.
func (c Container) onlyWorkers(attach func(io.ReadWriteCloser)) func(net.Conn) {
	const maxUnproven, timeout = 32, 10 * time.Second
	trust := wire.NewTrust(c.Fleet)
	var deadlines []*time.Timer
	return func(conn net.Conn) {
		deadline := time.AfterFunc(timeout, func() { conn.Close() })
		if deadlines = append(deadlines, deadline); len(deadlines) > maxUnproven {
			if deadlines[0].Stop() {
				deadlines[0].Reset(0)
			}
			deadlines = deadlines[1:]
		}
		go func() {
			if stream.DemandProof(conn, trust, c.Scope) == nil && deadline.Stop() {
				attach(conn)
			} else {
				conn.Close()
			}
		}()
	}
}

// image returns nil for the profile's own image.
func (c Container) image() (*Image, error) {
	if !c.SessionImage {
		return nil, nil
	}
	image := &Image{Env: imageEnv(), Dir: c.Dir}
	if dir, err := syscall.Getwd(); err == nil && dir != "/" {
		image.Dir = dir
	}
	if c.Config != nil {
		image.Env, image.Dir = c.Config.Env, c.Config.Dir
	}
	if len(wire.Marshal(image.Env)) > stream.MaxImageEnvBytes {
		return nil, fmt.Errorf("the image's variables are over the limit of %d bytes", stream.MaxImageEnvBytes)
	}
	return image, os.Chdir("/")
}

// imageEnv returns the image's own variables, less those that the engine added.
func imageEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KUBERNETES_") || strings.HasPrefix(variable, "HOSTNAME=")
	})
}
