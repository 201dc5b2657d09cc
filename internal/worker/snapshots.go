package worker

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot/bucket"
)

// Connections is how many a running worker has to NATS.
const Connections = 2

// openSnapshots gives the blobs a connection of their own, so that no request waits behind one. The caller calls release when it is done.
func (w *Worker) openSnapshots(ctx context.Context, conn *queue.Conn) (service *snapshot.Service, release func(), err error) {
	bulk, err := w.dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	return snapshot.New(snapshot.Options{
		Conn: conn, Bulk: bulk, Blobs: w.bucket, Store: w.options.Config.Snapshots.Store,
		SpoolDir: w.options.StateDir, Log: w.log, Count: countSnapshots(w.registry),
	}), bulk.Close, nil
}

// openBucket returns nil for JetStream. A bucket that does not answer is only a warning, so that other work goes on without it.
func (w *Worker) openBucket(ctx context.Context) (snapshot.Blobs, error) {
	const checkTimeout = 5 * time.Second
	location := w.options.Config.Snapshots.Store
	if location == "" {
		return nil, nil
	}
	store, err := bucket.Open(ctx, location, w.credentials.Trust.Root())
	if err != nil {
		return nil, w.options.Config.Errorf([]string{"snapshots", "store"}, "%v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := store.Check(ctx); err != nil {
		w.log.Warn().Msgf("the store %s cannot be listed, so snapshots and moves will fail: %v", location, err)
	}
	return store, nil
}

// countSnapshots registers the snapshots' metrics.
func countSnapshots(registry prometheus.Registerer) func(tenant string, event snapshot.Event, n int64) {
	counter := func(name, help string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"tenant", "event"})
	}
	events := counter("sandyard_snapshot_events_total", "Snapshots that this worker has made, removed or collected, and the faults that it has met.")
	bytes := counter("sandyard_snapshot_bytes_total", "Compressed bytes of layers that this worker has stored, read or freed.")
	registry.MustRegister(events, bytes)
	return func(tenant string, event snapshot.Event, n int64) {
		family := events
		if event == snapshot.EventBytesStored || event == snapshot.EventBytesRead || event == snapshot.EventBytesCollected {
			family = bytes
		}
		family.WithLabelValues(tenant, string(event)).Add(float64(n))
	}
}
