package worker

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
)

// openSnapshots gives the blobs a connection of their own, so that no request waits behind one. The caller calls release when it is done.
func (w *Worker) openSnapshots(ctx context.Context, conn *queue.Conn) (service *snapshot.Service, release func(), err error) {
	bulk, err := w.dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	return snapshot.New(snapshot.Options{
		Conn: conn, Blobs: queue.NewBlobs(bulk), SpoolDir: w.options.StateDir, Log: w.log, Count: countSnapshots(w.registry),
	}), bulk.Close, nil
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
