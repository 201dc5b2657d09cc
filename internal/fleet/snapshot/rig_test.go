package snapshot_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const tenant = testfleet.Tenant

var (
	check = testfleet.Check
	alice = snapshot.Owner{Tenant: tenant, Agent: "ada", User: "alice"}
	bob   = snapshot.Owner{Tenant: tenant, Agent: "ada", User: "bob"}
)

// A rig is a real server, with a worker's service on a clock that tests move, and an operator's plain connection.
type rig struct {
	*testfleet.Fleet
	t       testing.TB
	ctx     context.Context
	conn    *queue.Conn
	blobs   *queue.Blobs
	service *snapshot.Service
	js      jetstream.JetStream
	ahead   atomic.Int64
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return rigOf(t, testfleet.Start(t))
}

func rigOf(t testing.TB, fleet *testfleet.Fleet) *rig {
	t.Helper()
	r := &rig{Fleet: fleet, t: t, ctx: testfleet.Context(t), conn: fleet.Dial(fleet.Worker)}
	r.blobs = queue.NewBlobs(fleet.Dial(fleet.Worker))
	r.service = r.serviceWith(snapshot.Options{Conn: r.conn, Blobs: r.blobs})
	nc, err := nats.Connect(r.URL, nats.UserJWTAndSeed(r.Operator.NATSJWT, r.Operator.NATSSeed))
	check(t, err)
	t.Cleanup(nc.Close)
	r.js, err = jetstream.New(nc)
	check(t, err)
	return r
}

func (r *rig) serviceWith(o snapshot.Options) *snapshot.Service {
	o.SpoolDir = r.t.TempDir()
	s := snapshot.New(o)
	s.SetClock(func() wire.Instant { return wire.InstantOf(time.Now().Add(time.Duration(r.ahead.Load()))) })
	return s
}

func (r *rig) pass(d time.Duration) { r.ahead.Add(int64(d)) }

func idOf(seed string) string { return wire.SnapshotID([]byte(seed)) }

func draft(who snapshot.Owner, seed string, o wire.SnapshotOptions) snapshot.Draft {
	return snapshot.Draft{Owner: who, ID: idOf(seed), Options: o}
}

// noise returns text that does not compress.
func noise(seed string, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(data)
	return string(data)
}

// adding fills a snapshot with a layer for each text. The service does not look into a tar.
func (r *rig) adding(texts ...string) func(providers.LayerWriter) (snapshot.Content, error) {
	return func(w providers.LayerWriter) (c snapshot.Content, _ error) {
		for _, text := range texts {
			layer, err := w.Add(r.ctx, strings.NewReader(text))
			if err != nil {
				return c, err
			}
			c.Tree.Volume = append(c.Tree.Volume, layer)
		}
		return c, nil
	}
}

func (r *rig) create(who snapshot.Owner, seed string, o wire.SnapshotOptions, texts ...string) *snapshot.Record {
	r.t.Helper()
	record, err := r.service.Create(r.ctx, draft(who, seed, o), r.adding(texts...))
	check(r.t, err)
	return record
}

func (r *rig) remove(record *snapshot.Record) {
	r.t.Helper()
	_, err := r.service.Remove(r.ctx, record.Owner, record.ID)
	check(r.t, err)
}

// found returns the id of what a user finds, or the error's code.
func (r *rig) found(who snapshot.Owner, name string) string {
	record, err := r.service.Find(r.ctx, who, name)
	if err != nil {
		return string(wire.CodeOf(err))
	}
	return record.ID
}

// wantTexts reads a snapshot as a session that was made from it would.
func (r *rig) wantTexts(id string, want ...string) {
	r.t.Helper()
	record, err := r.service.Get(r.ctx, tenant, "ada", id)
	check(r.t, err)
	wantEqual(r.t, "the number of layers", len(record.Layers()), len(want))
	for i, layer := range record.Layers() {
		blob, err := r.service.Layers(tenant).Open(r.ctx, layer)
		check(r.t, err)
		plain, err := zstd.NewReader(blob, zstd.WithDecoderConcurrency(1))
		check(r.t, err)
		text, err := io.ReadAll(plain)
		check(r.t, err)
		check(r.t, blob.Close())
		if !bytes.Equal(text, []byte(want[i])) || layer.DiffID != sha256.Sum256(text) {
			r.t.Fatalf("layer %d has %.40q, want %.40q and its hash", i, text, want[i])
		}
	}
}

func (r *rig) usage() snapshot.Usage {
	r.t.Helper()
	usage, err := r.service.Usage(r.ctx, tenant)
	check(r.t, err)
	return usage
}

func (r *rig) keys() []string {
	r.t.Helper()
	keys, err := r.blobs.List(r.ctx, tenant)
	check(r.t, err)
	return keys
}

// rows returns the keys of those that are not deleted.
func (r *rig) rows() []string {
	r.t.Helper()
	live := map[string]bool{}
	check(r.t, r.conn.SnapshotIndex().Scan(r.ctx, tenant, 0, func(row queue.Row) { live[row.Key] = row.Data != nil || row.Refused }))
	maps.DeleteFunc(live, func(_ string, is bool) bool { return !is })
	return slices.Sorted(maps.Keys(live))
}

func (r *rig) collectWith(s *snapshot.Service) error {
	return snapshot.Collector{Service: s, Sessions: r.conn.Catalog()}.Collect(r.ctx, tenant)
}

// collectAll makes enough passes, far enough apart, for all that is not needed to go.
func (r *rig) collectAll() {
	r.t.Helper()
	for range 4 {
		r.pass(snapshot.Grace + time.Minute)
		check(r.t, r.collectWith(r.service))
	}
}

func (r *rig) stream(name string) jetstream.Stream {
	r.t.Helper()
	stream, err := r.js.Stream(r.ctx, name)
	check(r.t, err)
	return stream
}

func recordSubject(id string) string { return "sy.snap.acme.record.ada." + id }

// stored returns a row as someone who copies it would publish it.
func (r *rig) stored(subject string) *nats.Msg {
	r.t.Helper()
	m, err := r.stream("SY_SNAPSHOTS").GetLastMsgForSubject(r.ctx, subject)
	check(r.t, err)
	return &nats.Msg{Subject: subject, Data: m.Data, Header: nats.Header{nats.ExpectedLastSubjSeqHdr: m.Header.Values(nats.ExpectedLastSubjSeqHdr)}}
}

func (r *rig) publish(subject string, data []byte) {
	r.t.Helper()
	_, err := r.js.Publish(r.ctx, subject, data)
	check(r.t, err)
}

const sessionSubject = "sy.ctl.session.acme.ada.0000000000000000000000000000000000000000000000000000000000000001"

// setBase stores the record of a session, as a worker does.
func (r *rig) setBase(base queue.Base) {
	r.t.Helper()
	var replaces uint64
	if m, err := r.stream("SY_CONTROL").GetLastMsgForSubject(r.ctx, sessionSubject); err == nil {
		replaces = m.Sequence
	}
	sandbox := &queue.SandboxRecord{Type: "local"}
	sandbox.SetBase(base)
	_, err := r.js.PublishMsg(r.ctx, testfleet.SignedRecord(r.Worker.Signer, sessionSubject, replaces, queue.Record{Sandbox: sandbox}))
	check(r.t, err)
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t testing.TB, err error, code wire.Code, words string) {
	t.Helper()
	if wire.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Fatalf("got the error %v, want %s with %q", err, code, words)
	}
}
