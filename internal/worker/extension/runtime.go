package extension

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keptCompiled is how many modules stay compiled.
const keptCompiled = 32

// A Runtime runs approved extensions. It is safe for concurrent use.
type Runtime struct {
	registry Registry
	memory   uint64
	log      zerolog.Logger
	wasm     wazero.Runtime

	mu       sync.Mutex
	compiled []*compiled // the longest unused first
}

type compiled struct {
	hash  string
	users int

	ready  chan struct{}
	module wazero.CompiledModule
	err    error
}

// NewRuntime gives each running module up to memoryMB.
func NewRuntime(ctx context.Context, registry Registry, memoryMB int64, log zerolog.Logger) (*Runtime, error) {
	if registry.Store == nil || registry.Trust == nil || memoryMB <= 0 {
		return nil, errors.New("extensions are enabled, but lack their store, the fleet's key or a memory limit")
	}
	// Reference types would let a module grow a table, which the memory limit does not count.
	config := wazero.NewRuntimeConfig().WithCloseOnContextDone(true).WithDebugInfoEnabled(false).
		WithCoreFeatures(api.CoreFeaturesV2.SetEnabled(api.CoreFeatureReferenceTypes, false))
	r := &Runtime{registry: registry, memory: uint64(min(memoryMB, 4096)) << 20, log: log, wasm: wazero.NewRuntimeWithConfig(ctx, config)}
	_, err := wasi_snapshot_preview1.Instantiate(ctx, r.wasm)
	if err == nil {
		err = offerHost(ctx, r.wasm)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Close comes after the last Invoke has returned.
func (r *Runtime) Close() error { return r.wasm.Close(context.Background()) }

// prepare loads and compiles a build, unless that has been done. The caller must release it.
func (r *Runtime) prepare(ctx context.Context, b *Build) (module wazero.CompiledModule, release func(), err error) {
	c, fresh := r.use(b.Hash)
	release = func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.users--
	}
	if fresh {
		go r.compile(context.WithoutCancel(ctx), b, c) // for the others too, if this caller gives up
	}
	select {
	case <-c.ready:
		return c.module, release, c.err
	case <-ctx.Done():
		return nil, release, context.Cause(ctx)
	}
}

func (r *Runtime) use(hash string) (c *compiled, fresh bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.compiled, func(c *compiled) bool { return c.hash == hash }); i >= 0 {
		c = r.compiled[i]
		r.compiled = slices.Delete(r.compiled, i, i+1)
	} else {
		c, fresh = &compiled{hash: hash, ready: make(chan struct{})}, true
	}
	c.users++
	r.compiled = append(r.compiled, c)
	if i := slices.IndexFunc(r.compiled, (*compiled).idle); i >= 0 && len(r.compiled) > keptCompiled {
		_ = r.compiled[i].module.Close(context.Background()) // it only frees memory
		r.compiled = slices.Delete(r.compiled, i, i+1)
	}
	return c, fresh
}

func (c *compiled) idle() bool {
	select {
	case <-c.ready:
		return c.users == 0
	default:
		return false
	}
}

func (r *Runtime) compile(ctx context.Context, b *Build, c *compiled) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	defer func() {
		if fault := recover(); fault != nil {
			c.err = wire.Errorf(wire.CodeInternal, "the compiler failed on the module of %s: %.200s", b.Name, fmt.Sprint(fault))
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		close(c.ready)
		if c.err != nil {
			r.compiled = slices.DeleteFunc(r.compiled, func(other *compiled) bool { return other == c })
		}
	}()
	began := time.Now()
	var module []byte
	if module, c.err = r.registry.load(ctx, b); c.err != nil {
		return
	}
	if c.err = Validate(module); c.err != nil {
		return
	}
	if c.module, c.err = r.wasm.CompileModule(ctx, interruptible(module)); c.err != nil {
		c.err = refuse("the module of %s is not valid WebAssembly, or uses a feature that extensions lack: %.300s", b.Name, c.err.Error())
		return
	}
	r.log.Info().Str("event", "compiled").Str("extension", b.Name).Str("hash", b.Hash).Dur("took", time.Since(began)).Msg("compiled an extension")
}
