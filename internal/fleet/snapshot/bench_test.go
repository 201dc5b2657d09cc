package snapshot_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// BenchmarkSubmit times a request's durable write on an idle server, and beside uploads that never stop.
func BenchmarkSubmit(b *testing.B) {
	for _, uploads := range []int{0, 1, 4} {
		b.Run(strconv.Itoa(uploads)+" uploads", func(b *testing.B) {
			r := rigOf(b, testfleet.Start(b))
			agent, blob := queue.NewAgent(r.Dial(r.Agent("ada"))), strings.NewReader(noise("blob", 4<<20))
			ctx, stop := context.WithCancel(r.ctx)
			var uploaders conc.WaitGroup
			var keys, stored atomic.Int64
			for range uploads {
				uploaders.Go(func() {
					for r.blobs.Put(ctx, tenant, strconv.FormatInt(keys.Add(1), 10), blob, blob.Size()) == nil {
						stored.Add(blob.Size())
					}
				})
			}
			var times []time.Duration
			for b.Loop() {
				time.Sleep(time.Millisecond) // so that requests meet every phase of an upload
				began := time.Now()
				check(b, agent.Submit(r.ctx, wire.IDDigest("s"), make([]byte, 512), queue.Hints{}))
				times = append(times, time.Since(began))
			}
			stop()
			uploaders.Wait()
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
			b.ReportMetric(float64(stored.Load())/1e6/b.Elapsed().Seconds(), "uploaded-MB/s")
		})
	}
}

// BenchmarkFind times a look-up by name, which must not grow with the tenant's snapshots.
func BenchmarkFind(b *testing.B) {
	for _, count := range []int{10, 1000} {
		b.Run(strconv.Itoa(count)+" snapshots", func(b *testing.B) {
			r := rigOf(b, testfleet.Start(b))
			for i := range count {
				r.create(alice, strconv.Itoa(i), options{Name: strconv.Itoa(i)})
			}
			began := cpuTime(b)
			for b.Loop() {
				wantEqual(b, "the snapshot", r.found(alice, "5"), idOf("5"))
			}
			b.ReportMetric((cpuTime(b)-began).Seconds()*1000/float64(b.N), "cpu-ms/op")
		})
	}
}

// cpuTime includes the server's, which runs in this process.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
