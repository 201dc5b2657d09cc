package session_test

import (
	"context"
	"maps"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// emptyModule exports a memory, and a _start that does nothing.
const emptyModule = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06memory\x02\x00\x06_start\x00\x00" + "\x0a\x04\x01\x02\x00\x0b"

// approveTool puts the extension "tool" in a registry, and returns a runtime for it.
func approveTool(t *testing.T, registry extension.Registry) *extension.Runtime {
	t.Helper()
	_, err := registry.Promote(t.Context(), wire.Manifest{Tenant: place.Tenant, Name: "tool"}, []byte(emptyModule), workerSigner)
	check(t, err)
	questions, err := registry.Questions(t.Context())
	check(t, err)
	check(t, registry.Decide(t.Context(), questions[0], true, newSigner(wire.RoleOperator)))
	runtime, err := extension.NewRuntime(t.Context(), registry, 1, zerolog.Nop())
	check(t, err)
	t.Cleanup(func() { check(t, runtime.Close()) })
	return runtime
}

// An invokeCounter counts the calls of an extension by their spans, since no provider hears of them.
type invokeCounter struct {
	noop.Tracer
	provider provider
	// during, if set, makes the call take its time.
	during func()
}

func (c invokeCounter) Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	if name == "sandyard.run" {
		c.provider.mu.Lock()
		c.provider.act(c.provider.process, subjectID)
		c.provider.mu.Unlock()
		if c.during != nil {
			c.during()
		}
	}
	return c.Tracer.Start(ctx, name, options...)
}

// A memoryStore keeps one tenant's extensions.
type memoryStore struct {
	mu        sync.Mutex
	entries   map[string][]byte
	revisions map[string]uint64
	modules   sync.Map
}

func (s *memoryStore) Entry(_ context.Context, _, name string) ([]byte, uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[name], s.revisions[name], nil
}

func (s *memoryStore) Entries(_ context.Context, _ string, visit func(tenant, name string, data []byte)) error {
	s.mu.Lock()
	entries := maps.Clone(s.entries)
	s.mu.Unlock()
	for name, data := range entries {
		visit(place.Tenant, name, data)
	}
	return nil
}

func (s *memoryStore) SwapEntry(_ context.Context, _, name string, revision uint64, data []byte) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.revisions[name] != revision {
		return false, nil
	}
	s.entries[name], s.revisions[name] = data, revision+1
	return true, nil
}

func (s *memoryStore) PutModule(_ context.Context, _, key string, module []byte) error {
	s.modules.Store(key, module)
	return nil
}

func (s *memoryStore) Module(_ context.Context, _, key string, _ int64) ([]byte, error) {
	stored, _ := s.modules.Load(key)
	module, _ := stored.([]byte)
	return module, nil
}

func (s *memoryStore) DropModule(_ context.Context, _, key string) error {
	s.modules.Delete(key)
	return nil
}

func (*memoryStore) Withdraw(context.Context, []byte) error { return nil }
