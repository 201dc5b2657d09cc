package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	fiveProfiles = "profiles: {default: &p {type: local, policy: {timeout: 1h}}, b: *p, c: *p, d: *p, e: *p}\n"
	// The waiting requests are in crowdedSessions.
	crowdedSessions = 20
	// settleTime lets each waiting request come round twice.
	settleTime = 12 * time.Second
)

// crowd times a new session, the status and a list in a fleet with many workers, ended sessions and waiting requests.
func crowd(*bench) {
	for _, nodeIsDown := range []bool{false, true} {
		check(new(bench).run(func(b *bench) { b.measureCrowd(nodeIsDown) }))
	}
}

func (b *bench) measureCrowd(nodeIsDown bool) {
	workers, ended, waiting := *crowdSize, 50**crowdSize, 5**crowdSize
	fmt.Printf("%d workers, %d ended sessions, and %d requests that wait %s\n",
		workers, ended, waiting, map[bool]string{false: "for their turn", true: "for a node that is down"}[nodeIsDown])
	f := b.startFleet(fiveProfiles)
	s := b.simulate(f)
	usual := timed("a new session, with none of that", f.inNewSession)
	usual.before = func() { time.Sleep(250 * time.Millisecond) } // so that the samples span several rounds of the waiting requests
	measure(40, usual)

	s.addWorkers(b, workers)
	s.addWaiting(f, waiting, nodeIsDown)
	time.Sleep(settleTime)
	surveys := func(when string) (status, list *subject) {
		status = timed("yardctl status, "+when, func() error {
			cmd := f.command("yardctl", "status")
			cmd.Stderr = os.Stderr
			return cmd.Run()
		})
		list = timed("a list of sessions, "+when, func() error {
			_, err := f.client.Sessions(ctx, "", "")
			return err
		})
		measure(20, status, list)
		return status, list
	}
	statusBefore, listBefore := surveys("with no ended sessions")
	check(together(16, ended, anyCaller(s.addEnded)))
	status, list := surveys("with them")
	crowded := timed("a new session, with all of it", f.inNewSession)
	crowded.before = usual.before
	measure(40, crowded)
	s.wantStill(workers, waiting)

	report(usual, crowded, statusBefore, status, listBefore, list)
	atMost("a new session, in its usual times", crowded.median()/usual.median(), 2)
	atMost("yardctl status, as a multiple of that with no ended sessions", status.median()/statusBefore.median(), 2)
	atMost("a list, likewise", list.median()/listBefore.median(), 2)
}

// A simulation writes to a fleet's control stream what other workers would.
type simulation struct {
	conn   *queue.Conn
	js     jetstream.JetStream
	signer wire.Signer
	agent  *wire.KeyRecord
	ended  atomic.Int64
}

func (b *bench) simulate(f *fleet) *simulation {
	worker := must(creds.Load(f.WorkerCredentials(), wire.RoleWorker))
	nc := must(nats.Connect(worker.URLs[0], nats.UserJWTAndSeed(worker.NATSJWT, worker.NATSSeed)))
	s := &simulation{
		conn: must(queue.Dial(queue.DialOptions{Credentials: worker})), js: must(jetstream.New(nc)), signer: worker.Signer,
		agent: must(creds.Load(f.AgentCredentials(), wire.RoleAgent)).Record,
	}
	b.later(func() error {
		s.conn.Close()
		nc.Close()
		return nil
	})
	return s
}

// addWorkers renews the leases of copies of the real worker, every 3 s as that does. They say that they are full, since they can run nothing.
func (s *simulation) addWorkers(b *bench, count int) {
	const renewEvery, writers = 3 * time.Second, 8
	advert := *must(s.conn.Nodes().List(ctx))[0].Advert
	leases := make([][]byte, count)
	for i := range leases {
		advert.Node = "simulated" + strconv.Itoa(i)
		leases[i] = wire.Marshal(map[string]any{"boot": advert.Node, "load": queue.Load{Full: true}, "advert": advert.Seal(s.signer)})
	}
	renewing, stop := context.WithCancel(ctx)
	var all sync.WaitGroup
	for writer := range min(writers, count) {
		all.Go(func() {
			for round := time.Now(); renewing.Err() == nil; round = round.Add(renewEvery) {
				for i := writer; i < count && renewing.Err() == nil; i += writers {
					time.Sleep(time.Until(round.Add(renewEvery * time.Duration(i) / time.Duration(count))))
					_, _ = s.js.Publish(renewing, "sy.ctl.worker.simulated"+strconv.Itoa(i), leases[i]) // wantStill notices if they lapse
				}
			}
		})
	}
	b.later(func() error {
		stop()
		all.Wait()
		return nil
	})
}

func (s *simulation) putRecord(session string, r queue.Record, options ...jetstream.PublishOpt) error {
	scope := wire.Address{Tenant: s.agent.Tenant, Agent: s.agent.Name, Profile: "default", Session: session}.Scope(wire.PerSession)
	subject := fmt.Sprintf("sy.ctl.session.%s.%s.%s", s.agent.Tenant, s.agent.Name, scope)
	_, err := s.js.PublishMsg(ctx, testfleet.SignedRecord(s.signer, subject, 0, r), options...)
	return err
}

// addEnded stores the record that a destroyed session leaves.
func (s *simulation) addEnded() error {
	return s.putRecord("ended"+strconv.FormatInt(s.ended.Add(1), 10), queue.Record{Cursor: 1}, jetstream.WithMsgTTL(25*time.Hour))
}

// addWaiting submits real requests, behind a long job or to sessions on a node that has no lease.
func (s *simulation) addWaiting(f *fleet, count int, nodeIsDown bool) {
	start := func(action client.Action, session int) error {
		_, _, err := f.client.Start(ctx, action, client.Options{Session: strconv.Itoa(session)})
		return err
	}
	for i := range crowdedSessions {
		if nodeIsDown {
			check(s.putRecord(strconv.Itoa(i), queue.Record{Sandbox: &queue.SandboxRecord{Profile: "default", Type: "local", Mode: wire.PerSession, Node: "down"}}))
		} else {
			check(start(client.Argv("sleep", "3600"), i))
		}
	}
	check(together(crowdedSessions, count, func(session int) error { return start(doTrue, session) }))
}

// wantStill fails unless the crowd has lasted through the measurement.
func (s *simulation) wantStill(workers, waiting int) {
	live := 0
	for _, w := range must(s.conn.Nodes().List(ctx)) {
		if w.Advert != nil {
			live++
		}
	}
	unsettled, _, err := s.conn.Streams().Usage(ctx, s.agent.Tenant)
	check(err)
	if live <= workers || unsettled < waiting {
		check(fmt.Errorf("only %d workers and %d waiting requests were left", live, unsettled))
	}
}
