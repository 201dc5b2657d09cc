package job

import (
	"context"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/internal/worker/jobio"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Services are what all of a worker's jobs share, for the length of one lease.
type Services struct {
	Config   *config.Config
	StateDir string
	Admitter *admission.Admitter
	Reporter *report.Reporter
	Host     *sandbox.Host
	Output   *jobio.Budget
	Pins     *Pins
	Catalog  *queue.Catalog
	// Lives reports whether a node is a member of the fleet.
	Lives func(node string) bool
	// Registry has the tenants' extensions. Runtime runs them, and is nil if they are off.
	Registry extension.Registry
	Runtime  *extension.Runtime
	// FilesElsewhere tells a request of files that its session has under another profile. created says that its sandbox is new.
	FilesElsewhere func(ctx context.Context, r *admission.Request, created bool) []wire.Notice
}

// A Log is what a job needs of its session's place in the queue. A *queue.Session is one.
type Log interface {
	sandbox.Records
	AskedNetwork(seq uint64) *wire.Digest
	Announce(slot queue.Slot, progress []byte)
	HasStored(ctx context.Context, p queue.Purge) (bool, error)
	Purge(ctx context.Context, p queue.Purge) error
	Purged(ctx context.Context, issued wire.Instant, slot queue.Slot) (bool, error)
}

// A Session is what the jobs of one session share.
type Session struct {
	Log      Log
	Logger   zerolog.Logger
	Schedule *schedule.Schedule
	Sandbox  *sandbox.Owner
	Notices  *sandbox.Notices
	Channels *jobio.Channels
	// Credentials opens what is sealed for the session.
	Credentials sandbox.Credentials
	// Egress describes the session to a broker.
	Egress func(*profile.Profile) egress.ScopeOptions
	// Pin holds a hand-over back until unpin is called, and reports whether one is wanted already.
	Pin func() (unpin func(), leaving bool)
	// RenumberedBoot is the start of the sandbox, if any, that knows jobs by their time. See queue.Claim.Renumbered.
	RenumberedBoot atomic.Value
}
