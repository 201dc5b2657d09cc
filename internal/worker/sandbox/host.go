package sandbox

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/pool"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Host has what all of one worker's sandboxes share.
type Host struct {
	Node       string
	Profiles   *profile.Set
	Limiter    *capacity.SandboxLimiter
	Pool       *pool.Pool
	Space      *diskspace.Watcher
	Snapshots  Snapshots
	Copies     Copies
	FirstOpens FirstOpens
	// Halting is set when every sandbox is to be stopped.
	Halting *event.Latch
	// AwaitLease returns once no other worker can have taken this one's sessions.
	AwaitLease func(context.Context) error
	// Serves reports whether a profile is open to a tenant.
	Serves func(p *profile.Profile, tenant string) bool
	// Adverts returns those of the live workers.
	Adverts func() []*wire.Advert
	// Expired hears of each sandbox that was removed unasked.
	Expired func(queue.Place, *queue.SandboxRecord)
}

// A Session is the one that a sandbox belongs to.
type Session struct {
	Place      queue.Place
	Generation uint64
	Records    Records
	Log        zerolog.Logger
	// Egress describes the session to the broker of a profile.
	Egress func(*profile.Profile) egress.ScopeOptions
}

// Records reads and writes the record of one session. A *queue.Session does.
type Records interface {
	Record() queue.Record
	Update(ctx context.Context, change func(*queue.Record)) error
	ReserveSandbox(ctx context.Context) error
}

// A Need says what a request wants of the sandbox.
type Need struct {
	Request *admission.Request
	Source  admission.Source
	// AsItIs takes a sandbox that is running, even under settings that have changed since.
	AsItIs bool
	// Opening is called if the provider has to be. It returns where to tell of progress, and what to call at the end.
	Opening func() (progress func(string), done func())
}
