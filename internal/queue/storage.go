package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// fullPercent of a server's store is where new work is refused. The rest is for the results of accepted work.
	fullPercent = 80
	// measureEvery paces a meter that is in use. One that is over its limit is read again sooner.
	measureEvery, recheckEvery = 2 * time.Second, 250 * time.Millisecond
)

// JetStream's error codes.
const (
	insufficientResources = 10023
	storageExceeded       = 10047
	storeFailed           = 10077
)

// A meter knows roughly how full something is. It measures only while bytes are being added.
type meter struct {
	measure func(context.Context) (used, limit int64, err error)

	mu          sync.Mutex
	began       time.Time // of the latest measurement
	used, limit int64     // no limit if zero
}

// due reports whether the caller is the one to measure.
func (m *meter) due(age time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	due := time.Since(m.began) > age
	if due {
		m.began = time.Now()
	}
	return due
}

func (m *meter) read(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if used, limit, err := m.measure(ctx); err == nil { // otherwise the last figures stand
		m.set(used, limit)
	}
}

func (m *meter) set(used, limit int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used, m.limit = used, limit
}

// add counts bytes until the next measurement, and reports whether they pass the limit.
func (m *meter) add(bytes int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used += int64(bytes)
	return m.limit > 0 && m.used >= m.limit
}

// over believes no old figure that would refuse a request.
func (m *meter) over(ctx context.Context) bool {
	if m.add(0) && m.due(recheckEvery) {
		m.read(ctx)
	}
	return m.add(0)
}

// count notes bytes that have been stored for the tenant.
func (t *Tenancy) count(bytes int) {
	for _, m := range []*meter{&t.stored, &t.node.disks} {
		if m.add(bytes); m.due(measureEvery) {
			t.node.spawn(func() { m.read(t.node.ctx) })
		}
	}
}

// CheckStorage refuses new work while the tenant is over its quota of stored bytes, or the servers' disks are nearly full.
func (t *Tenancy) CheckStorage(ctx context.Context) *wire.Error {
	switch {
	case t.stored.over(ctx):
		return OverQuota("the tenant's stored requests and results are over its quota of %d bytes; nothing ran. "+
			"Destroying a session with purge frees its share, and old results age out", t.Quotas().StoredBytes)
	case t.node.disks.over(ctx):
		return errDisksFull
	}
	return nil
}

var errDisksFull = OverQuota("the fleet's storage is nearly full; nothing ran, and trying again can help once its operator has made room")

// measure also trims the entries that are settled, if the log is in the way.
// It stops that for a tenant that is far over its quota: refusals take room too,
// so the log must fill and the server shut the door.
func (t *Tenancy) measure(ctx context.Context) (used, limit int64, err error) {
	conn, limit := t.node.conn, t.Quotas().StoredBytes
	log, err1 := conn.js.Stream(ctx, streamRequests(t.Name))
	state, err2 := conn.js.Stream(ctx, streamState(t.Name))
	if err := errors.Join(err1, err2); err != nil {
		return 0, 0, err
	}
	logged, results := int64(log.CachedInfo().State.Bytes), int64(state.CachedInfo().State.Bytes)
	room := log.CachedInfo().Config.MaxBytes
	crowded := room > 0 && logged > room/4 || limit > 0 && logged+results >= limit || t.node.disks.add(0)
	t.shut.Store(limit > 0 && results >= limit+max(limit/4, room))
	if crowded && !t.shut.Load() {
		consumer, err := log.Consumer(ctx, consumerDispatch)
		if err == nil {
			err = purgeBefore(ctx, log, "", consumer.CachedInfo().AckFloor.Stream+1)
		}
		if _, failure := log.Info(ctx); cmp.Or(err, failure) != nil {
			return 0, 0, cmp.Or(err, failure)
		}
		logged = int64(log.CachedInfo().State.Bytes)
	}
	t.log.set(logged, room/4)
	return logged + results, limit, nil
}

// retire acknowledges an entry. In a crowded log it removes it too, since one
// long job keeps all that follow it from being trimmed. Either may be lost.
func (t *Tenancy) retire(seq uint64, ack string) {
	conn := t.node.conn
	if conn.ack(ack); t.log.add(0) && !t.shut.Load() {
		_ = conn.nc.Publish("$JS.API.STREAM.MSG.DELETE."+streamRequests(t.Name), fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, seq))
	}
}

// A Disk is the store of one NATS server.
type Disk struct {
	Server string `json:"server"`
	Used   int64  `json:"used_bytes"`
	Size   int64  `json:"size_bytes"`
}

func (d Disk) limit() int64 { return d.Size / 100 * fullPercent }

// Full reports whether new work is being refused.
func (d Disk) Full() bool { return d.Used >= d.limit() }

// Disks asks every server that answers soon.
func (c *Conn) Disks(ctx context.Context) (disks []Disk) {
	c.gather(ctx, subjectDisks, nil, time.Second, func(m *nats.Msg) bool {
		var reply struct {
			Server struct{ Name string }
			Data   struct {
				Storage int64
				Config  struct {
					MaxStorage int64 `json:"max_storage"`
				}
				Meta struct {
					Size int `json:"cluster_size"`
				} `json:"meta_cluster"`
			}
		}
		if json.Unmarshal(m.Data, &reply) == nil && reply.Data.Config.MaxStorage > 0 {
			disks = append(disks, Disk{reply.Server.Name, reply.Data.Storage, reply.Data.Config.MaxStorage})
		}
		return len(disks) < reply.Data.Meta.Size
	})
	slices.SortFunc(disks, func(a, b Disk) int { return cmp.Compare(a.Server, b.Server) })
	return disks
}

// measureDisks goes by the server with the least room.
func (c *Conn) measureDisks(ctx context.Context) (used, limit int64, err error) {
	disks := c.Disks(ctx)
	if len(disks) == 0 {
		return 0, 0, errors.New("no server told of its disk")
	}
	worst := slices.MinFunc(disks, func(a, b Disk) int { return cmp.Compare(a.limit()-a.Used, b.limit()-b.Used) })
	return worst.Used, worst.limit(), nil
}
