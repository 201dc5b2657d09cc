package queue_test

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var check = testfleet.Check

// A rig is a real server, with an agent and an operator's plain connection.
type rig struct {
	*testfleet.Fleet
	t     *testing.T
	ctx   context.Context
	agent *queue.Agent
	js    jetstream.JetStream
	// sessions gets each that any of the rig's workers takes.
	sessions chan *session
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return rigOf(t, testfleet.Start(t))
}

func rigOf(t *testing.T, fleet *testfleet.Fleet) *rig {
	t.Helper()
	r := &rig{Fleet: fleet, t: t, ctx: testfleet.Context(t), sessions: make(chan *session, 64)}
	r.agent = queue.NewAgent(r.Dial(r.Agent("ada")))
	nc, err := nats.Connect(r.URL, nats.UserJWTAndSeed(r.Operator.NATSJWT, r.Operator.NATSSeed))
	check(t, err)
	t.Cleanup(nc.Close)
	r.js, err = jetstream.New(nc)
	check(t, err)
	return r
}

func placeOf(name string) queue.Place {
	return queue.Place{Tenant: testfleet.Tenant, Agent: "ada", Scope: wire.IDDigest(name)}
}

func recordSubject(name string) string {
	return "sy.ctl.session.acme.ada." + wire.IDDigest(name).String()
}

func (r *rig) submit(session, message string) {
	r.t.Helper()
	check(r.t, r.agent.Submit(r.ctx, placeOf(session).Scope, []byte(message), queue.Hints{}))
}

// open has a worker take a session, and reads its first entry.
func (r *rig) open(name string) (*session, *queue.Entry) {
	r.t.Helper()
	r.submit(name, "first")
	s := receive(r, r.sessions)
	return s, receive(r, s.entries)
}

func (r *rig) setQuotas(q queue.Quotas) {
	r.t.Helper()
	check(r.t, r.Admin.Directory().PutTenant(r.ctx, queue.Tenant{Name: testfleet.Tenant, Quotas: q}))
}

// An object is a stored record, as a build with other fields would see it.
type object = map[string]any

func (r *rig) put(subject string, record object) {
	r.t.Helper()
	_, err := r.js.Publish(r.ctx, subject, wire.Marshal(record))
	check(r.t, err)
}

// putRecord stores a session's record as a worker does.
func (r *rig) putRecord(name string, record any) {
	r.t.Helper()
	_, err := r.js.PublishMsg(r.ctx, testfleet.SignedRecord(r.Worker.Signer, recordSubject(name), r.last(recordSubject(name)).Sequence, record))
	check(r.t, err)
}

// last returns a control record, or an empty message.
func (r *rig) last(subject string) *jetstream.RawStreamMsg {
	r.t.Helper()
	s, err := r.js.Stream(r.ctx, "SY_CONTROL")
	check(r.t, err)
	m, err := s.GetLastMsgForSubject(r.ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return &jetstream.RawStreamMsg{}
	}
	check(r.t, err)
	return m
}

func (r *rig) get(stream, subject string) (record object, header nats.Header) {
	r.t.Helper()
	s, err := r.js.Stream(r.ctx, stream)
	check(r.t, err)
	m, err := s.GetLastMsgForSubject(r.ctx, subject)
	check(r.t, err)
	check(r.t, msgpack.Unmarshal(m.Data, &record))
	return record, m.Header
}

func receive[T any](r *rig, from <-chan T) (v T) {
	r.t.Helper()
	select {
	case v = <-from:
	case <-r.ctx.Done():
		r.t.Fatalf("no %T came", v)
	}
	return v
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got the error %v, want %v", what, got, want)
	}
}

// A worker is a node whose handler leaves its sessions to the test.
type worker struct {
	*queue.Node
	rig       *rig
	leaving   chan struct{}
	tenancies chan *queue.Tenancy // of testfleet.Tenant
	refusals  chan *wire.Error
	ended     chan error
	// leave asks the node to leave, and does not wait.
	leave func()
}

// A session is served until end gets what Serve is to return, or its worker leaves.
type session struct {
	*queue.Session
	worker  *worker
	entries chan *queue.Entry
	end     chan error
}

func (r *rig) join(node string) *worker {
	r.t.Helper()
	conn := r.Dial(r.Worker)
	ctx, cancel := context.WithCancel(r.ctx)
	w := &worker{
		Node: queue.NewNode(conn, wire.Advert{Node: node, Protocol: 1, Profiles: []wire.Profile{{Name: "p"}}}, queue.Retention{}),
		rig:  r, leave: cancel, leaving: make(chan struct{}), ended: make(chan error, 1),
		tenancies: make(chan *queue.Tenancy, 1), refusals: make(chan *wire.Error, 8),
	}
	w.Memory.Dir = r.t.TempDir()
	ready := make(chan struct{})
	go func() {
		defer close(w.ended)
		w.ended <- w.Run(ctx, w, func() { close(ready) })
	}()
	r.t.Cleanup(w.stop)
	receive(r, ready)
	return w
}

func (w *worker) stop() {
	w.leave()
	<-w.ended
}

// Route takes a message for what its entry needs.
func (w *worker) Route(_ context.Context, e *queue.Entry) (queue.Route, error) {
	return queue.Route{
		Profile: "p", Protocol: 1, Force: string(e.Message) == "force",
		Deadline: func(queue.Record) time.Time { return e.Accepted },
		NodeDown: func(context.Context, string) (bool, error) { return false, nil },
		GiveUp: func(_ context.Context, why *wire.Error) (bool, error) {
			w.refusals <- why
			return true, nil
		},
		Refuse: func(_ context.Context, why *wire.Error) (bool, error) {
			w.refusals <- why
			return true, nil
		},
	}, nil
}

func (w *worker) Serve(ctx context.Context, owned *queue.Session) error {
	s := &session{owned, w, make(chan *queue.Entry, 256), make(chan error, 1)}
	visit := func(e *queue.Entry) error {
		s.entries <- e
		return nil
	}
	if err := owned.Backlog(ctx, visit); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() { _ = owned.Follow(ctx, visit) })
	w.rig.sessions <- s
	select {
	case err := <-s.end:
		return err
	case <-w.leaving:
		return &queue.HandOver{}
	case <-ctx.Done():
		return nil
	}
}

func (w *worker) ServeTenant(_ context.Context, t *queue.Tenancy) {
	if t.Name == testfleet.Tenant {
		w.tenancies <- t
	}
}

func (*worker) Query(context.Context, queue.Place, []byte) ([]byte, error) { return nil, nil }
func (*worker) Maintain(context.Context)                                   {}
func (w *worker) Leave()                                                   { close(w.leaving) }
func (*worker) Load() queue.Load                                           { return queue.Load{Room: 8} }
