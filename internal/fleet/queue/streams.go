package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	streamControl    = "SY_CONTROL"
	streamAudit      = "SY_AUDIT"
	streamExtensions = "SY_EXTENSIONS"
	streamSnapshots  = "SY_SNAPSHOTS"
	streamBlobs      = "SY_BLOBS"
	consumerDispatch = "dispatch"

	// LogAge is the longest that a request stays in its session's log.
	LogAge = 24 * time.Hour
	// resultAge exceeds LogAge, so that an entry never outlives its result.
	resultAge = 7 * 24 * time.Hour
	auditAge  = 30 * 24 * time.Hour
	// tombstoneAge is how long a control record that is no longer in use stays.
	tombstoneAge = LogAge + time.Hour
	// noticeAge is how long it stays if it holds notices for its session's next job.
	noticeAge = 30 * 24 * time.Hour

	// maxEntryBytes leaves room below the default max_payload for the headers of a republish.
	maxEntryBytes = 1<<20 - 16<<10
	// ackWait is how often an entry that is not settled comes round again.
	ackWait = 5 * time.Second

	// layoutVersion rises with each change to the settings of a stream that exists.
	layoutVersion = 1
	layoutKey     = "sandyard.layout"
)

// Streams sets up the fleet's streams, measures them, and says how long they keep what they hold.
type Streams struct{ conn *Conn }

// Each tenant has streams of its own, so that the server itself keeps one from filling another's.
func streamRequests(tenant string) string { return "SY_REQUESTS_" + tenant }
func streamState(tenant string) string    { return "SY_STATE_" + tenant }

func republish(from, to string) *jetstream.RePublish {
	return &jetstream.RePublish{Source: from + ".>", Destination: to + ".>"}
}

var snapshotStreams = []jetstream.StreamConfig{
	{Name: streamSnapshots, Subjects: []string{prefixSnapshot + ".>"}, AllowMsgTTL: true, AllowDirect: true},
	{Name: streamBlobs, Subjects: []string{prefixBlob + ".>"}, AllowDirect: true},
}

// ensureKeyed makes one try at streams that keep the latest message of each subject.
func (s Streams) ensureKeyed(ctx context.Context, streams []jetstream.StreamConfig) error {
	for _, config := range streams {
		config.MaxMsgsPerSubject = 1
		if err := s.ensureStream(ctx, tuning{}, config); err != nil {
			return err
		}
	}
	return nil
}

// ensureShared makes the streams that all tenants share. It tries until ctx ends.
func (s Streams) ensureShared(ctx context.Context, keep Retention) error {
	return s.conn.persist(ctx, "set up the fleet's streams", func(ctx context.Context) error {
		if err := s.ensureKeyed(ctx, []jetstream.StreamConfig{
			{Name: streamControl, Subjects: []string{prefixControl + ".>"}, RePublish: republish(prefixControl, prefixChange), AllowMsgTTL: true, AllowDirect: true},
			{Name: streamExtensions, Subjects: []string{prefixExtension + ".>"}},
		}); err != nil {
			return err
		}
		if err := s.ensureKeyed(ctx, snapshotStreams); err != nil {
			return err
		}
		return s.ensureStream(ctx, tuning{age: keep.Audit}, jetstream.StreamConfig{
			Name: streamAudit, Subjects: []string{prefixAudit + ".>"}, MaxAge: auditAge, AllowDirect: true,
		})
	})
}

// ensureTenant makes one try at a tenant's streams and their dispatcher.
func (s Streams) ensureTenant(ctx context.Context, t Tenant, log, state tuning) error {
	requests, results := join(prefixRequest, t.Name), join(prefixState, t.Name)
	if err := s.ensureStream(ctx, log, jetstream.StreamConfig{
		Name: streamRequests(t.Name), Subjects: []string{requests + ".>"}, RePublish: republish(requests, join(prefixBell, t.Name)),
		MaxAge: LogAge, MaxMsgSize: maxEntryBytes, MaxBytes: t.logBytes(),
		// Claims remove duplicates. The server's own window is stream-wide and cannot be off.
		Duplicates: time.Second,
	}); err != nil {
		return err
	}
	keep := Retention{Results: resultAge}
	if _, err := s.conn.js.Stream(ctx, streamState(t.Name)); errors.Is(err, jetstream.ErrStreamNotFound) {
		if keep, err = s.Retention(ctx); err != nil { // a new tenant's is that of the others
			return err
		}
	}
	// It has no limit of its own: accepted work must always be able to store its result.
	if err := s.ensureStream(ctx, state, jetstream.StreamConfig{
		Name: streamState(t.Name), Subjects: []string{results + ".>"}, RePublish: republish(results, join(prefixEvent, t.Name)),
		MaxAge: keep.Results, AllowDirect: true,
	}); err != nil {
		return err
	}

	consumer, err := s.conn.js.Consumer(ctx, streamRequests(t.Name), consumerDispatch)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || err == nil && layoutOf(consumer.CachedInfo().Config.Metadata) < layoutVersion {
		_, err = s.conn.js.CreateOrUpdateConsumer(ctx, streamRequests(t.Name), jetstream.ConsumerConfig{
			Durable: consumerDispatch, Metadata: layout(),
			AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
			// Unlimited, so that one session's backlog stops no other.
			MaxDeliver: -1, MaxAckPending: -1,
		})
	}
	return err
}

// A tuning is what an operator has asked of a stream. Zero asks nothing.
type tuning struct {
	age   time.Duration // at least; only SetRetention shortens it
	bytes int64
	first uint64 // the sequence at which it starts, if it is new
}

func (t tuning) lengthen(age time.Duration) time.Duration {
	if t.age != 0 && longer(t.age, age) {
		return t.age
	}
	return age
}

// ensureStream creates a stream, or upgrades one that an older build made and
// keeps its size, age and replicas. It leaves alone one that a newer build made.
func (s Streams) ensureStream(ctx context.Context, asked tuning, want jetstream.StreamConfig) error {
	want.Storage, want.Retention, want.Discard = jetstream.FileStorage, jetstream.LimitsPolicy, jetstream.DiscardNew
	want.Metadata, want.Replicas = layout(), s.replicas()
	stream, err := s.conn.js.Stream(ctx, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		want.MaxAge, want.FirstSeq = asked.lengthen(want.MaxAge), asked.first
		_, err = s.conn.js.CreateStream(ctx, want)
	} else if err == nil {
		has := stream.CachedInfo().Config
		age, bytes := asked.lengthen(has.MaxAge), cmp.Or(asked.bytes, has.MaxBytes)
		switch version := layoutOf(has.Metadata); {
		case version > layoutVersion, version == layoutVersion && age == has.MaxAge && bytes == has.MaxBytes:
			return nil
		case version == layoutVersion:
			want = has
		}
		want.MaxAge, want.MaxBytes, want.Replicas, want.Placement, want.FirstSeq = age, bytes, has.Replicas, has.Placement, has.FirstSeq
		if age > 0 {
			want.Duplicates = min(want.Duplicates, age)
		}
		_, err = s.conn.js.UpdateStream(ctx, want)
	}
	if err != nil {
		return fmt.Errorf("set up stream %s: %w", want.Name, err)
	}
	return nil
}

func (s Streams) replicas() int {
	if s.conn.nc.ConnectedClusterName() != "" {
		return 3
	}
	return 1
}

func layout() map[string]string { return map[string]string{layoutKey: strconv.Itoa(layoutVersion)} }

func layoutOf(metadata map[string]string) int {
	version, _ := strconv.Atoi(metadata[layoutKey])
	return version
}

// Usage returns how many of a tenant's requests have no result yet, and the bytes that it stores.
func (s Streams) Usage(ctx context.Context, tenant string) (unsettled int, bytes int64, err error) {
	for _, name := range []string{streamRequests(tenant), streamState(tenant)} {
		stream, err := s.conn.js.Stream(ctx, name)
		if err != nil {
			return 0, 0, fmt.Errorf("read stream %s: %w", name, err)
		}
		bytes += int64(stream.CachedInfo().State.Bytes)
	}
	consumer, err := s.conn.js.Consumer(ctx, streamRequests(tenant), consumerDispatch)
	if err != nil {
		return 0, 0, fmt.Errorf("read the dispatcher of %s: %w", tenant, err)
	}
	return consumer.CachedInfo().NumAckPending + int(consumer.CachedInfo().NumPending), bytes, nil
}

// LogIsFull reports whether a tenant's log has no room for the largest request.
func (s Streams) LogIsFull(ctx context.Context, tenant string) (bool, error) {
	log, err := s.conn.js.Stream(ctx, streamRequests(tenant))
	if err != nil {
		return false, fmt.Errorf("read stream %s: %w", streamRequests(tenant), err)
	}
	info := log.CachedInfo()
	return info.Config.MaxBytes > 0 && int64(info.State.Bytes)+wire.MaxMessageBytes > info.Config.MaxBytes, nil
}

func (s Streams) makeRoomFor(ctx context.Context, t Tenant, log tuning) error {
	return s.conn.persist(ctx, "set up the tenant's streams", func(ctx context.Context) error {
		err := s.ensureTenant(ctx, t, log, tuning{})
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && (api.ErrorCode == storageExceeded || strings.Contains(api.Description, "insufficient storage")) {
			return wire.Errorf(wire.CodeQuotaExceeded, "the NATS servers cannot set aside %d MiB for the requests of tenant %s; "+
				"give it a smaller quota of stored bytes, or them more disk", t.logBytes()>>20, t.Name)
		}
		return err
	})
}

// LogTime returns a moment after each request that a tenant's log has stored, by the clock that stamps those.
func (s Streams) LogTime(ctx context.Context, tenant string) (now wire.Instant, err error) {
	err = s.conn.persist(ctx, "ask the log for its time", func(ctx context.Context) error {
		log, err := s.conn.js.Stream(ctx, streamRequests(tenant))
		if err == nil {
			now = max(wire.InstantOf(log.CachedInfo().TimeStamp), wire.InstantOf(log.CachedInfo().State.LastTime)) + 1
		}
		return err
	})
	return now, err
}
