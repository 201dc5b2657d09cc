//go:build chaos

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/test/rig"
)

const plainConfig = "profiles: {default: {}}\n"

// A yard is three NATS servers and three workers.
type yard struct {
	*rig.Cluster
	t       *testing.T
	workers []*rig.Worker
	random  *rand.Rand
}

// startYard sets a fleet up with the programs in bin. The yardctl under test operates it from then on.
func startYard(t *testing.T, bin, config string) *yard {
	y := &yard{Cluster: rig.NewCluster(t, bin, 3), t: t, random: rand.New(rand.NewPCG(*seed, 1<<32))}
	for range 3 {
		y.workers = append(y.workers, y.NewWorker().Start(config))
	}
	y.Bin = binDir
	return y
}

func (y *yard) killWorker() {
	w := y.workers[y.random.IntN(3)]
	y.t.Log("kill -9 of worker", w.ID())
	w.Signal(syscall.SIGKILL)
	w.Start(plainConfig)
}

func (y *yard) pauseWorker() {
	deaths := func() (n int) {
		for _, w := range y.workers {
			n += strings.Count(w.Log(), "declared a silent worker dead")
		}
		return n
	}
	w, before := y.workers[y.random.IntN(3)], deaths()
	y.t.Log("a pause, past its lease, of worker", w.ID())
	w.Signal(syscall.SIGSTOP)
	testfleet.Await(y.t, "the paused worker to be declared dead", func() bool { return deaths() > before })
	w.Signal(syscall.SIGCONT)
}

// leader waits until a stream has one that is not the server to avoid.
func (y *yard) leader(stream string, avoid int) (server int) {
	js, err := jetstream.New(y.NATS())
	testfleet.Check(y.t, err)
	testfleet.Await(y.t, "a leader of "+stream, func() bool {
		s, err := js.Stream(y.t.Context(), stream)
		if err == nil {
			_, err = fmt.Sscanf(s.CachedInfo().Cluster.Leader, "nats-%d", &server)
		}
		return err == nil && server != avoid
	})
	return server
}

func (y *yard) killLeader(stream string) func() {
	return func() {
		server := y.leader(stream, -1)
		y.t.Logf("kill -9 of nats-%d, the leader of %s", server, stream)
		y.Kill(server)
		y.leader(stream, server)
		y.Start(server)
	}
}

func (y *yard) restartNATS() {
	y.t.Log("kill -9 of all NATS servers")
	for _, step := range []func(int){y.Kill, y.Start} {
		for server := range 3 {
			step(server)
		}
	}
}

func TestChaos(t *testing.T) {
	t.Log("seed", *seed)
	y := startYard(t, binDir, plainConfig)
	faults := slices.Repeat(append(slices.Repeat([]func(){y.killWorker}, 6),
		y.pauseWorker, y.restartNATS, y.killLeader("SY_REQUESTS_default"), y.killLeader("SY_STATE_default"), y.killLeader("SY_CONTROL"),
	), *rounds)
	y.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })

	l := startLoad(t, y.Client(), 24)
	for _, fault := range faults {
		l.advance(*requests / (2 * len(faults)))
		fault()
	}
	l.advance(max(*requests-int(l.answered.Load()), 100))
	if found := l.check(y.Cluster); len(found) > 0 {
		t.Error(found)
	}
}

func TestCheckerFailsWithoutTheClaim(t *testing.T) {
	const claiming = "\tif next.Claim != nil {\n"
	bin := buildWith(t, "internal/fleet/queue/slots.go", []string{claiming, claiming + "next.seq = prior.seq\nreturn next, true, nil\n"},
		"./cmd/worker", "./cmd/guest", "./cmd/yardctl")
	y := startYard(t, bin, plainConfig)
	l := startLoad(t, y.Client(), 6)
	l.advance(500)
	found := l.check(y.Cluster)
	if t.Log(found); len(found[ranTwice]) == 0 {
		t.Error("the checker found no double run")
	}
}
