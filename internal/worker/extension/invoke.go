package extension

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Call is one use of an extension.
type Call struct {
	Input []byte
	// Timeout is counted once the module is compiled.
	Timeout time.Duration
	World   World

	depth int
	made  *int // counts the chain's calls of the host
}

// A World is all that an extension can reach, and only as far as it has been granted.
type World interface {
	// Transport must confine requests to the routes, each HOST[/PATH-PREFIX], and add the secrets itself.
	Transport(routes, secrets []string) (http.RoundTripper, error)
	// Nested is told of each call that one extension makes of another. b is nil if that was refused.
	Nested(name string, b *Build, o Outcome)
}

// An Outcome says how a call ended.
type Outcome struct {
	Status         wire.Status
	Code           int
	Stdout, Stderr []byte
	Error          *wire.Error
	OutOfMemory    bool
	Duration       time.Duration
}

var (
	errTimeout       = errors.New("the extension's time is up")
	errTooMuchOutput = wire.Errorf(wire.CodeTooLarge, "the extension wrote more than %d KiB to stdout or stderr, and was stopped", wire.MaxOutputBytes>>10)
)

// trapped is the exit status of a module that did something illegal, as if it had aborted.
const trapped = 128 + 6

// Invoke runs an approved build with no files, variables or arguments. Ending ctx cancels it.
func (r *Runtime) Invoke(ctx context.Context, b *Build, call Call) Outcome {
	module, release, err := r.prepare(ctx, b)
	defer release()
	if err != nil {
		return stopped(ctx, err)
	}
	const pageBytes = 64 << 10
	if memory := module.ExportedMemories()["memory"]; memory == nil || uint64(memory.Min())*pageBytes > r.memory {
		return stopped(ctx, wire.Errorf(wire.CodeTooLarge, "the module needs more than the limit of %d MiB of memory to start", r.memory>>20))
	}
	space, err := unix.Mmap(-1, 0, int(r.memory), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return stopped(ctx, err)
	}
	defer func() { _ = unix.Munmap(space) }()

	call.made = cmp.Or(call.made, new(0))
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, call.Timeout, errTimeout)
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	memory, stdout, stderr := &memory{space: space}, &output{stop: stop}, &output{stop: stop}
	config := wazero.NewModuleConfig().WithName("").WithArgs(b.Name).WithStdin(bytes.NewReader(call.Input)).WithStdout(stdout).WithStderr(stderr).
		WithSysWalltime().WithSysNanotime().WithRandSource(rand.Reader).WithNanosleep(func(nanos int64) {
		select {
		case <-time.After(time.Duration(nanos)):
		case <-ctx.Done():
		}
	})
	running := context.WithValue(experimental.WithMemoryAllocator(ctx, memory), hostKey{}, &host{runtime: r, build: b, call: call})
	instance, err := r.wasm.InstantiateModule(running, module, config)
	if instance != nil {
		_ = instance.Close(ctx) // it holds nothing but its memory
	}

	o := Outcome{Status: wire.StatusCompleted}
	if exit, exited := errors.AsType[*sys.ExitError](err); ctx.Err() != nil {
		o = stopped(ctx, nil)
	} else if exited {
		o.Code = int(cmp.Or(exit.ExitCode()%256, 1))
	} else if err != nil {
		o.Code = trapped
		fmt.Fprintf(stderr, "sandyard: %.300s\n", err.Error())
	}
	o.Stdout, o.Stderr, o.OutOfMemory, o.Duration = stdout.kept, stderr.kept, memory.exhausted, time.Since(began)
	return o
}

// stopped is the outcome of a call that ctx ended, or else that err kept from starting.
func stopped(ctx context.Context, err error) Outcome {
	switch cause := context.Cause(ctx); {
	case cause == nil:
		return Outcome{Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInternal)}
	case errors.Is(cause, errTimeout):
		return Outcome{Status: wire.StatusTimedOut}
	case errors.Is(cause, errTooMuchOutput):
		return Outcome{Status: wire.StatusFailed, Error: errTooMuchOutput}
	}
	return Outcome{Status: wire.StatusCancelled}
}

// A memory lies outside Go's heap, so that it goes back to the system when its call ends.
type memory struct {
	space     []byte
	exhausted bool
}

func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }
func (*memory) Free()                                            {}

func (m *memory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.space)) {
		m.exhausted = true
		return nil
	}
	return m.space[:size]
}

// An output stops its call once it is full.
type output struct {
	kept []byte
	stop context.CancelCauseFunc
}

func (o *output) Write(p []byte) (int, error) {
	n := min(len(p), wire.MaxOutputBytes-len(o.kept))
	o.kept = append(o.kept, p[:n]...)
	if n < len(p) {
		o.stop(errTooMuchOutput)
		return n, errTooMuchOutput
	}
	return n, nil
}
