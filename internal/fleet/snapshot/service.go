package snapshot

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// JetStream is the Store of a queue.Blobs.
	JetStream = "jetstream"
	// maxSnapshots is the most that a tenant has, its builds' caches included.
	maxSnapshots = 20_000
)

// An Event is something that a Service counts.
type Event string

// The events. Those of bytes count compressed ones.
const (
	EventCreated        Event = "created"
	EventRemoved        Event = "removed"
	EventExpired        Event = "expired"
	EventCollected      Event = "collected"
	EventBroken         Event = "broken_layer"
	EventRefused        Event = "refused_record"
	EventBytesStored    Event = "stored"
	EventBytesRead      Event = "read"
	EventBytesCollected Event = "freed"
)

// Options say how to make a Service.
type Options struct {
	// Conn is a worker's or an operator's, whose key signs the records.
	Conn *queue.Conn
	// Bulk carries the blobs that are in JetStream. Nil means Conn.
	Bulk *queue.Conn
	// Blobs, if set, gets new layers in JetStream's place, and Store says where it is, as the configuration does.
	// The layers that JetStream has already are still read, reused and collected.
	Blobs Blobs
	Store string
	// SpoolDir is where layers wait for their upload. Empty means the system's folder for temporary files.
	SpoolDir string
	Log      zerolog.Logger
	// Count, if set, hears of each event.
	Count func(tenant string, event Event, n int64)
}

// A Service makes, finds and removes a fleet's snapshots. It is safe for concurrent use, and beside those of other workers.
// Its calls try to reach NATS until ctx ends. Any refusal is a *wire.Error.
type Service struct {
	options      Options
	stores       map[string]Blobs
	index        index
	now          func() wire.Instant
	maxSnapshots int
	renewEvery   time.Duration

	mu    sync.Mutex
	views map[string]*view
}

// New touches nothing yet.
func New(o Options) *Service {
	o.Store = cmp.Or(o.Store, JetStream)
	stores := map[string]Blobs{JetStream: queue.NewBlobs(cmp.Or(o.Bulk, o.Conn))}
	if o.Blobs != nil {
		stores[o.Store] = o.Blobs
	}
	if o.Count == nil {
		o.Count = func(string, Event, int64) {}
	}
	return &Service{
		options: o, stores: stores, index: o.Conn.SnapshotIndex(), now: func() wire.Instant { return wire.InstantOf(time.Now()) },
		maxSnapshots: maxSnapshots, renewEvery: grace / 4, views: map[string]*view{},
	}
}

func (s *Service) names() names { return names{s.index, s.now} }

// Create stores the snapshot whose layers fill writes. If one has this id already, it returns that and does not call fill.
func (s *Service) Create(ctx context.Context, d Draft, fill func(providers.LayerWriter) (Content, error)) (*Record, error) {
	at, err := s.read(ctx, d.Tenant, d.Agent, d.ID)
	switch {
	case err != nil:
		return nil, err
	case !wire.IsSnapshotID(d.ID):
		return nil, wire.Errorf(wire.CodeInvalidRequest, "%.80q is not a snapshot's id", d.ID)
	case at.value != nil && at.value.Owner != d.Owner:
		return nil, wire.Errorf(wire.CodeIDConflict, "this request's id has made another user's snapshot; use a new id")
	case at.value != nil && at.value.Upload == "":
		return s.repeat(ctx, d, at)
	}
	// What one user's build has cached must never reach another's.
	record := &Record{
		Owner: d.Owner, ID: d.ID, Name: d.Options.Name, Shared: d.Options.Shared && !d.Options.Step, Step: d.Options.Step,
		Profile: d.Profile, Session: d.Session, Hidden: d.Hidden, Exempt: d.Hidden,
	}
	if d.Hidden {
		record.Name = ""
	}
	if err := s.names().check(ctx, record); err != nil {
		return nil, err
	}
	u := newUpload(s, at, d.Hidden)
	err = u.run(ctx, d.Owner, d.ID, func() (_ *Record, err error) {
		record.Content, err = fill(u)
		record.Config, record.Created = cmp.Or(d.Options.Config, record.Config), s.now()
		if d.Options.Keep > 0 {
			record.Expires = wire.InstantOf(record.Created.Time().Add(d.Options.Keep.Duration()))
		}
		return record, cmp.Or(err, record.Config.Validate())
	})
	if err != nil {
		return nil, err
	}
	s.options.Count(d.Tenant, EventCreated, 1)
	return s.name(ctx, u.row, false)
}

// repeat does what an earlier attempt may have left undone.
func (s *Service) repeat(ctx context.Context, d Draft, at row[Record]) (*Record, error) {
	if !d.Hidden {
		if !at.value.visible(s.now()) {
			return nil, wire.Errorf(wire.CodeNotFound, "this request has made the snapshot %s before, which has been removed or has expired", d.ID)
		}
		return s.name(ctx, at, true)
	}
	// Its grace period starts again, since a session's record is about to name it.
	won, err := at.swap(ctx, s.index, at.value.hidden(s.now()))
	if err == nil && !won {
		err = errSuperseded
	}
	return at.value, err
}

// name gives a stored snapshot its name. One that has lost a race for a shared name is removed.
func (s *Service) name(ctx context.Context, at row[Record], repeat bool) (*Record, error) {
	err := s.names().take(ctx, at.value, at.value.nameKeys(), repeat)
	if wire.CodeOf(err) == wire.CodePermissionDenied {
		err = cmp.Or(s.hide(ctx, at), err)
	}
	if err != nil {
		return nil, err
	}
	return at.value, nil
}

// read keeps out of subjects whatever is not an id.
func (s *Service) read(ctx context.Context, tenant, agent, id string) (row[Record], error) {
	if !wire.IsSnapshotID(id) {
		return row[Record]{}, nil
	}
	return read[Record](ctx, s.index, tenant, recordKey(agent, id))
}

// Find returns the snapshot with an id or a name, if it is the user's own or is shared. The user's own name comes first.
func (s *Service) Find(ctx context.Context, who Owner, snapshot string) (*Record, error) {
	at, err := s.find(ctx, who, snapshot)
	if err != nil || !wire.IsSnapshotID(snapshot) {
		return at.value, err
	}
	holders, err := s.names().ids(ctx, who.Tenant, at.value.nameKeys())
	if err != nil {
		return nil, err
	}
	if !slices.Contains(holders, snapshot) {
		at.value.Name = ""
	}
	return at.value, nil
}

// find gives one answer for all that a user may not see, whether it exists or not.
func (s *Service) find(ctx context.Context, who Owner, snapshot string) (_ row[Record], err error) {
	ids := []string{snapshot}
	if !wire.IsSnapshotID(snapshot) {
		ids, err = s.names().ids(ctx, who.Tenant, []string{ownName(who, snapshot), sharedName(who, snapshot)})
		if err != nil {
			return row[Record]{}, err
		}
	}
	for _, id := range slices.Compact(ids) {
		at, err := s.read(ctx, who.Tenant, who.Agent, id)
		if err != nil {
			return row[Record]{}, err
		}
		if r := at.value; r.visible(s.now()) && (r.User == who.User || r.Shared) {
			return at, nil
		}
	}
	return row[Record]{}, NotFound(snapshot)
}

// NotFound is the refusal of a snapshot that does not exist, or that its caller may not see.
func NotFound(snapshot string) error {
	return wire.Errorf(wire.CodeNotFound, "there is no snapshot %.140q; `submit snapshot list` shows those that you can use", snapshot)
}

// Get returns a snapshot that a session's record names, whoever owns it and even if it is hidden.
func (s *Service) Get(ctx context.Context, tenant, agent, id string) (*Record, error) {
	at, err := s.read(ctx, tenant, agent, id)
	switch {
	case err != nil:
		return nil, err
	case at.refused:
		s.options.Count(tenant, EventRefused, 1)
		return nil, wire.Errorf(wire.CodeInternal, "the record of the session's snapshot %s does not verify; ask the fleet's operator to restore a back-up", id)
	case at.value == nil || at.value.Upload != "":
		return nil, wire.Errorf(wire.CodeNotFound, "the session's snapshot %.80s is gone from the store; ask the fleet's operator to restore a back-up", id)
	}
	return at.value, nil
}

// List returns a page of a user's own and the shared snapshots, without their Config. after is zero, or the next of the page before.
func (s *Service) List(ctx context.Context, who Owner, after uint64, steps bool) (page []wire.SnapshotInfo, next uint64, err error) {
	err = s.view(who.Tenant).fresh(ctx, s.index, func(all *summary) { page, next = all.page(who, after, steps, s.now()) })
	return page, next, err
}

// Usage returns what a tenant's snapshots count for now.
func (s *Service) Usage(ctx context.Context, tenant string) (usage Usage, err error) {
	err = s.view(tenant).fresh(ctx, s.index, func(all *summary) { usage = all.usage })
	return usage, err
}

func (s *Service) view(tenant string) *view {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.views[tenant] == nil {
		s.views[tenant] = newView(tenant)
	}
	return s.views[tenant]
}

// Remove hides one of the user's own snapshots, and returns it. The sessions that were made from it keep it.
func (s *Service) Remove(ctx context.Context, who Owner, snapshot string) (*Record, error) {
	at, err := s.find(ctx, who, snapshot)
	if err != nil {
		return nil, err
	}
	if at.value.User != who.User {
		return nil, wire.Errorf(wire.CodePermissionDenied, "the snapshot %.140q is another user's, and only they can remove it", snapshot)
	}
	if err := s.hide(ctx, at); err != nil {
		return nil, err
	}
	s.options.Count(who.Tenant, EventRemoved, 1)
	return at.value, nil
}

func (s *Service) hide(ctx context.Context, at row[Record]) (err error) {
	for err == nil && at.value.listed() {
		_, err = at.swap(ctx, s.index, at.value.hidden(s.now()))
	}
	return err
}

// Layers returns the reader of a tenant's layers. It checks no access: a digest must come from a record that the user may read.
func (s *Service) Layers(tenant string) providers.LayerReader { return layers{s, tenant} }

// Verify reads all of a tree's layers, and fails if one is missing or damaged.
func (s *Service) Verify(ctx context.Context, tenant string, tree wire.Tree) error {
	for _, layer := range (Content{Tree: tree}).Layers() {
		if err := drain(s.Layers(tenant).Open(ctx, layer)); err != nil {
			return err
		}
	}
	return nil
}
