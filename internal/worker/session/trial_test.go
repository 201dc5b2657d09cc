package session_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/admission"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/diskspace"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/extension"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/jobio"
	"github.com/sandyard-project/sandyard/internal/worker/pool"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/scopelock"
	"github.com/sandyard-project/sandyard/internal/worker/session"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The ids of the request that a trial is about, and of the one before it.
const subjectID, earlierID = "subject", "earlier"

const settings = `
extensions: {enabled: true}
profiles:
  default:
    type: simulated
    idle_timeout: 1m
    policy: {package_install: {}, strict: false}
`

// credentialSettings are only for the trials that need a broker, which takes time to make.
const credentialSettings = `
profiles:
  default:
    type: simulated
    idle_timeout: 1m
    policy: {strict: false, network_egress: allow, credentials: [{name: git, host: git.test, header: X-Key, from: session}]}
`

var (
	rootKey, agentKey = wire.GenerateKey(), wire.GenerateKey()

	fleetSecret  = rootKey.Seed()
	trust        = wire.NewTrust(rootKey.Public())
	workerSigner = newSigner(wire.RoleWorker)
	agent        = &wire.KeyRecord{Key: agentKey.Public(), Role: wire.RoleAgent, Tenant: "acme", Name: "ada"}
	place        = queue.Place{Tenant: "acme", Agent: "ada", Scope: wire.Address{Tenant: "acme", Agent: "ada", Profile: "default", Session: "s"}.Scope(wire.PerSession)}
	metrics      = report.NewMetrics(prometheus.NewRegistry())
)

func newSigner(role wire.Role) wire.Signer {
	key := wire.GenerateKey()
	return wire.Signer{Key: key, Record: (&wire.KeyRecord{Key: key.Public(), Role: role, Name: string(role), Version: 1}).Seal(rootKey)}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fault is what befalls the first worker.
type fault string

const (
	crash            fault = "a crash"
	crashWithSandbox fault = "a crash that ends the sandbox"
	lostLease        fault = "a pause that loses the lease"
	staleRead        fault = "a read from a deposed leader"
)

// A trial serves one scenario on the real session code, in simulated time, with one fault at one step.
type trial struct {
	scenario
	guest   bool
	fault   fault
	step    int // from the subject's arrival on
	without safeguard
	// duringInvoke is for invokeCounter.
	duringInvoke func()
	// laterSecrets are its workers', and adverts those of their peers.
	laterSecrets [][]byte
	adverts      []*wire.Advert

	config   *config.Config
	fleet    *fleet
	machine  *machine
	shelf    *shelf
	registry extension.Registry
	runtime  *extension.Runtime
}

// An outcome is what a trial saw.
type outcome struct {
	// struck is false if the worker was done in fewer steps.
	struck bool
	result *wire.Result
	runs   int
	faults []string
	// audited is what the first worker recorded.
	audited string
}

func (tr trial) String() string {
	return fmt.Sprintf("%s at step %d (guest: %v)", tr.fault, tr.step, tr.guest)
}

func (tr trial) run(t *testing.T) (seen outcome) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		tr.setUp(t)
		first := tr.fleet.take(tr.without)
		first.misinformed = tr.fault == staleRead
		if tr.earlier != nil {
			tr.fleet.publish(seal(earlierID, *tr.earlier))
		}
		firstDone := tr.serve(t, first)
		time.Sleep(1500 * time.Millisecond)
		first.arm(tr.step, tr.fault != lostLease)
		message := seal(subjectID, tr.subject)
		tr.fleet.publish(message)

		select {
		case <-firstDone:
		case <-first.struck.Done():
		}
		if seen.struck = first.struck.IsSet(); seen.struck && tr.fault == crashWithSandbox {
			tr.machine.kill()
		}
		time.Sleep(5 * time.Second) // the lease runs out

		// The first worker comes back while the second has the session. Then the sender tries again, and a third takes over.
		secondDone := tr.serve(t, tr.fleet.take(tr.without))
		time.Sleep(1500 * time.Millisecond)
		first.resumed.Set()
		<-firstDone
		tr.fleet.publish(message)
		<-secondDone
		tr.fleet.publish(message)
		<-tr.serve(t, tr.fleet.take(tr.without))
		tr.judge(t, &seen)
		seen.audited = string(first.audited)
	})
	return seen
}

func (tr *trial) setUp(t *testing.T) {
	t.Helper()
	var err error
	text, brokered := settings, tr.subject.Op == wire.OpCredential
	if brokered {
		text = credentialSettings
	}
	tr.config, err = config.Parse("config.yaml", []byte(text))
	check(t, err)
	tr.fleet = newFleet()
	tr.machine = &machine{fleet: tr.fleet, guest: tr.guest, brokered: brokered, runs: map[string]int{}, files: ownFiles}
	tr.shelf = newShelf()
	tr.registry = extension.Registry{Store: &memoryStore{entries: map[string][]byte{}, revisions: map[string]uint64{}}, Trust: trust}
	if tr.subject.Op == wire.OpInvoke {
		tr.runtime = approveTool(t, tr.registry)
	}
}

func seal(id string, request wire.ExecutionRequest) []byte {
	request.Profile, request.Session = "default", "s"
	if request.Op == wire.OpCredential && !request.Remove && request.Sealed == nil {
		binding, keys := wire.Binding{Tenant: place.Tenant, Scope: place.Scope, Name: request.Credential}, []wire.SealingKey{wire.DeriveOpeningKey(fleetSecret).Public()}
		request.Sealed, _ = binding.Seal("token", wire.InstantOf(time.Now().Add(request.Lifetime.Duration())), keys) // without it the request is refused
	}
	return wire.NewEnvelope(id, place.Scope, &request, time.Now(), wire.DefaultStartDeadline).Seal(agentKey)
}

// judge holds any trial to the promise: each request has one result, ran at most once, and no replaced worker has acted.
func (tr *trial) judge(t *testing.T, seen *outcome) {
	t.Helper()
	seen.faults, seen.runs = tr.machine.faults, tr.machine.runs[subjectID]
	ids := []string{subjectID}
	if tr.earlier != nil {
		ids = append(ids, earlierID)
	}
	for _, id := range ids {
		if results, runs := tr.fleet.results[queue.SlotOfID(id)], tr.machine.runs[id]; results != 1 || runs > 1 {
			seen.faults = append(seen.faults, fmt.Sprintf("%q got %d results and ran %d times", id, results, runs))
		}
	}
	seen.result = tr.result(t, subjectID)
	if !tr.snapshotsAreRight(seen.result) {
		seen.faults = append(seen.faults, "in the end the snapshots or the session's files are wrong")
	}
	if held := decode(tr.fleet.record).Credential(tr.subject.Credential) != nil; tr.subject.Op == wire.OpCredential && held == tr.subject.Remove {
		seen.faults = append(seen.faults, fmt.Sprintf("in the end the session holds the credential: %v", held))
	}
}

func (tr *trial) result(t *testing.T, id string) *wire.Result {
	t.Helper()
	result, err := trust.OpenResult(tr.fleet.slots[queue.SlotOfID(id)].Result)
	if err != nil {
		t.Fatalf("%v: %q has no result that verifies: %v", tr, id, err)
	}
	return result
}

// serve starts a worker on the session. done is closed once that has let go, as it does when it has long been idle.
func (tr *trial) serve(t *testing.T, p *process) (done <-chan struct{}) {
	t.Helper()
	ctx, end := context.WithCancelCause(t.Context())
	p.end = end
	tenant := capacity.NewTenant(p, make(chan struct{}, 1), capacity.NewSemaphore(4))
	s := session.New(ctx, tr.services(t, p), session.Options{Place: place, Generation: p.generation, Log: p, Tenant: tenant})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		var share sync.WaitGroup
		share.Go(func() { tenant.KeepShare(ctx) })
		stuck := time.AfterFunc(2*time.Hour, func() {
			t.Errorf("%v: worker %d never let go", tr, p.generation)
			end(nil)
		})
		if err := s.Serve(); err != nil && !p.struck.IsSet() {
			t.Errorf("%v: worker %d, which had no fault, gave up: %v", tr, p.generation, err)
		}
		stuck.Stop()
		end(nil)
		share.Wait()
	}()
	return ended
}

func (tr *trial) services(t *testing.T, p *process) *job.Services {
	t.Helper()
	node, stateDir, backend := fmt.Sprint("node", p.generation), os.TempDir(), provider{tr.machine, p}
	profiles, err := profile.Load(t.Context(), profile.Options{
		Config: tr.config, Node: node, StateDir: stateDir, Locks: &scopelock.Locks{},
		Credentials: &creds.Credentials{Trust: trust, Signer: workerSigner, File: creds.File{FleetSecret: fleetSecret, LaterSecrets: tr.laterSecrets}},
		Providers:   map[string]providers.Factory{"simulated": func(context.Context, providers.Settings) (providers.Provider, error) { return backend, nil }},
	})
	check(t, err)
	admitter := &admission.Admitter{Keys: p, Slots: p, Trust: trust, Profiles: profiles, Protocol: wire.NewestProtocol, FirstTenant: func() string { return place.Tenant }}
	auditor := &report.Auditor{Add: p.audit}
	reporter := &report.Reporter{Node: node, Signer: workerSigner, Trust: trust, Slots: p, Auditor: auditor, Metrics: metrics, Tracer: noop.Tracer{}}
	if tr.subject.Op == wire.OpInvoke {
		reporter.Tracer = invokeCounter{provider: backend, during: tr.duringInvoke}
	}
	return &job.Services{
		Config: tr.config, StateDir: stateDir, Admitter: admitter, Reporter: reporter, Output: jobio.NewBudget(), Registry: tr.registry, Runtime: tr.runtime,
		Pins:           &job.Pins{},
		FilesElsewhere: func(context.Context, *admission.Request, bool) []wire.Notice { return nil },
		Host: &sandbox.Host{
			Node: node, Profiles: profiles, Limiter: capacity.NewSandboxLimiter(1), Space: &diskspace.Watcher{}, Halting: event.NewLatch(),
			Pool:       pool.New(node, filepath.Join(stateDir, "no-pool"), profiles.All(), zerolog.Nop()),
			AwaitLease: p.awaitLease, Serves: admitter.Serves, Adverts: func() []*wire.Advert { return tr.adverts }, Expired: auditor.Expired,
			Snapshots: snapshotStore{shelf: tr.shelf, process: p},
		},
	}
}
