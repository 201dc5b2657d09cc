package sweep

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// firstIndexTimeout is how long a new session waits for the index, which is missing only as a worker starts.
const firstIndexTimeout = 5 * time.Second

// Stranded finds by name the sessions whose profile has been renamed, or
// has another scope. Sweeps build it, so a request pays only for a look-up.
type Stranded struct {
	node *queue.Node
	own  *wire.Advert

	byName atomic.Pointer[map[sessionName][]strandedSession]
	tried  *event.Latch // set after the first refresh, also if that failed
	told   sync.Map     // the queue.Place of each that a notice has named
}

// A sessionName is what a caller knows a session by. Its session is empty for the one sandbox of a per_runtime profile.
type sessionName struct{ tenant, agent, user, session string }

type strandedSession struct {
	place   queue.Place
	sandbox *queue.SandboxRecord
}

// NewStranded returns an empty index, for the worker with this advert.
func NewStranded(node *queue.Node, own *wire.Advert) *Stranded {
	return &Stranded{node: node, own: own, tried: event.NewLatch()}
}

// refresh takes in all that this worker does not serve. Whether a peer does is asked at each look-up, since peers come and go.
func (x *Stranded) refresh(ctx context.Context) error {
	defer x.tried.Set()
	records, err := x.node.Catalog.All(ctx)
	if err != nil {
		return err
	}
	byName, own := map[sessionName][]strandedSession{}, []*wire.Advert{x.own}
	for place, r := range records {
		if r.Sandbox.Stranded(own) {
			name := sessionName{place.Tenant, place.Agent, r.Sandbox.User, r.Sandbox.Session}
			byName[name] = append(byName[name], strandedSession{place, r.Sandbox})
		}
	}
	x.byName.Store(&byName)
	return nil
}

// Notices tells a job whose sandbox is new of the files that its session has elsewhere.
// Only the first session finds a per_runtime sandbox new, so each other is told once too.
func (x *Stranded) Notices(ctx context.Context, r *admission.Request, created bool) (notices []wire.Notice) {
	if !created && r.Mode != wire.PerRuntime {
		return nil
	}
	for _, old := range x.lookUp(ctx, r) {
		_, told := x.told.Load(old.place)
		switch {
		case told && !created, old.place == r.Place:
			continue
		case old.sandbox.Profile != r.Heading.Profile && x.own.Profile(old.sandbox.Profile) != nil: // that profile's own sessions will hear of it
			continue
		case !old.sandbox.Stranded(x.node.Members.Adverts()):
			continue
		}
		x.told.Store(old.place, true)
		if record, err := x.node.Catalog.Read(ctx, old.place); err == nil && record.Sandbox == nil { // destroyed since the sweep
			continue
		}
		notices = append(notices, filesElsewhere(r.Heading.Session, old.sandbox))
	}
	return notices
}

func (x *Stranded) lookUp(ctx context.Context, r *admission.Request) []strandedSession {
	if !x.tried.IsSet() {
		select {
		case <-x.tried.Done():
		case <-time.After(firstIndexTimeout):
		case <-ctx.Done():
		}
	}
	byName := x.byName.Load()
	if byName == nil {
		return nil
	}
	named := sessionName{r.Place.Tenant, r.Place.Agent, r.Heading.User, r.Heading.Session}
	shared := sessionName{r.Place.Tenant, r.Place.Agent, r.Heading.User, ""}
	return slices.Concat((*byName)[named], (*byName)[shared])
}

func filesElsewhere(session string, old *queue.SandboxRecord) wire.Notice {
	return wire.Notice{Code: wire.NoticeFilesElsewhere, Message: fmt.Sprintf(
		"the earlier files of the session %q are not in this sandbox: they are kept under the profile %q (type: %s, scope: %s), "+
			"which has since been renamed, removed or changed; to reach them, have the operator configure that profile as it was, and name it with --profile",
		session, old.Profile, old.Provider(), old.Mode)}
}
