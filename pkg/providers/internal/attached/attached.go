// Package attached is the Provider of an environment that is someone else's. It
// runs commands there through the back end's plain exec, and never makes, kills,
// restarts or removes anything.
package attached

import (
	"context"
	"crypto/rand"
	"io"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An Environment is a container or a pod that is running already.
type Environment interface {
	// Check says why commands cannot run there now, if they cannot.
	Check(ctx context.Context, as *providers.Identity) error
	// Exec returns the exit status of a command. An error that is a *wire.Error
	// says that nothing ran.
	Exec(ctx context.Context, as *providers.Identity, command Command) (int, error)
}

// A Command is what an Environment runs.
type Command struct {
	Argv []string
	// Stdin is nil for none.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

type provider struct {
	environment Environment
	settings    providers.Settings
	movable     bool
}

// New returns the Provider. movable says that every worker reaches the same environment.
func New(settings providers.Settings, environment Environment, movable bool) providers.Provider {
	return &provider{environment: environment, settings: settings, movable: movable}
}

func (p *provider) Capabilities() wire.Capabilities {
	return wire.Capabilities{
		Operations: []wire.Op{wire.OpRun, wire.OpCode},
		Languages:  program.Toolchain{Toolchain: p.settings.Toolchain}.Capabilities().Languages,
		Isolation:  wire.IsolationExternal, Movable: p.movable, Attached: true,
	}
}

// Open answers Ref.Existing with ErrGone: an exec cannot be found again, so its job is interrupted.
func (p *provider) Open(ctx context.Context, ref providers.Ref) (providers.Sandbox, error) {
	if ref.Existing {
		return nil, providers.ErrGone
	}
	if err := p.environment.Check(ctx, ref.As); err != nil {
		return nil, err
	}
	return &sandbox{provider: p, info: providers.Info{Handle: handle, Boot: rand.Text()}}, nil
}

// handle names nothing, so that no managed provider of the same type could ever remove the environment by it.
const handle = "(attached)"

func (*provider) Stop(context.Context, providers.Handle) error      { return nil }
func (*provider) Destroy(context.Context, providers.Handle) error   { return nil }
func (*provider) List(context.Context) ([]providers.Listing, error) { return nil, nil }
