package queue

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	streamRequests   = "SY_REQUESTS"
	streamState      = "SY_STATE"
	streamControl    = "SY_CONTROL"
	consumerDispatch = "dispatch"

	// LogAge is how long a request stays in its session's log.
	LogAge = 24 * time.Hour
	// resultAge exceeds LogAge, so that an entry never outlives its result.
	resultAge = 7 * 24 * time.Hour
	// tombstoneAge is how long a control record that is no longer in use stays.
	tombstoneAge = LogAge + time.Hour

	// maxEntryBytes leaves room below the default max_payload for the headers of a republish.
	maxEntryBytes = 1<<20 - 16<<10
	// ackWait is how often an entry that is not settled comes round again.
	ackWait = 5 * time.Second

	// layoutVersion rises with each change to the settings below.
	layoutVersion = 1
	layoutKey     = "sandyard.layout"
)

func streamConfigs() []jetstream.StreamConfig {
	republish := func(from, to string) *jetstream.RePublish {
		return &jetstream.RePublish{Source: from + ".>", Destination: to + ".>"}
	}
	return []jetstream.StreamConfig{{
		Name: streamRequests, Subjects: []string{prefixRequest + ".>"}, RePublish: republish(prefixRequest, prefixBell),
		MaxAge: LogAge, MaxMsgSize: maxEntryBytes,
		// Claims remove duplicates. The server's own window is stream-wide and cannot be off.
		Duplicates: time.Second,
	}, {
		Name: streamState, Subjects: []string{prefixState + ".>"}, RePublish: republish(prefixState, prefixEvent),
		MaxAge: resultAge, AllowDirect: true,
	}, {
		Name: streamControl, Subjects: []string{prefixControl + ".>"}, RePublish: republish(prefixControl, prefixChange),
		MaxMsgsPerSubject: 1, AllowMsgTTL: true,
	}}
}

// EnsureStreams creates what is missing and upgrades what an older build made.
// It leaves alone what this or a newer build made, and so an operator's tuning.
func (c *Conn) EnsureStreams(ctx context.Context) error {
	metadata := map[string]string{layoutKey: strconv.Itoa(layoutVersion)}
	for _, config := range streamConfigs() {
		config.Storage, config.Retention, config.Discard = jetstream.FileStorage, jetstream.LimitsPolicy, jetstream.DiscardNew
		config.Metadata, config.Replicas = metadata, 1
		if c.nc.ConnectedClusterName() != "" {
			config.Replicas = 3
		}
		stream, err := c.js.Stream(ctx, config.Name)
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			_, err = c.js.CreateStream(ctx, config)
		case err == nil && outdated(stream.CachedInfo().Config.Metadata):
			_, err = c.js.UpdateStream(ctx, config)
		}
		if err != nil {
			return fmt.Errorf("set up stream %s: %w", config.Name, err)
		}
	}

	consumer, err := c.js.Consumer(ctx, streamRequests, consumerDispatch)
	if errors.Is(err, jetstream.ErrConsumerNotFound) || err == nil && outdated(consumer.CachedInfo().Config.Metadata) {
		_, err = c.js.CreateOrUpdateConsumer(ctx, streamRequests, jetstream.ConsumerConfig{
			Durable: consumerDispatch, Metadata: metadata,
			AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
			// Unlimited, so that one session's backlog stops no other.
			MaxDeliver: -1, MaxAckPending: -1,
		})
	}
	if err != nil {
		return fmt.Errorf("set up consumer %s: %w", consumerDispatch, err)
	}
	return nil
}

func outdated(metadata map[string]string) bool {
	version, _ := strconv.Atoi(metadata[layoutKey])
	return version < layoutVersion
}
