//go:build chaos

package chaos

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

// submit starts the program under test with some credentials.
func submit(t *testing.T, credentials string, args ...string) *providertest.Process {
	t.Helper()
	return rig.Start(t, credentials, filepath.Join(binDir, "submit"), args...)
}

// A partition sets some links of one server to a state.
type partition struct {
	name  string
	state rig.LinkState
	set   func(server int, state rig.LinkState)
}

// Every session must be served during each partition, whichever server its worker and its agent were on.
func TestPartitions(t *testing.T) {
	t.Parallel()
	t.Log("seed", *seed)
	y := &yard{Cluster: rig.InitCluster(t, binDir, 3), t: t, random: rand.New(rand.NewPCG(*seed, 2<<32))}
	network := y.StartBehindProxies()
	for range 3 {
		y.workers = append(y.workers, y.NewWorker().Start(plainConfig))
	}
	everyone := func(server int, state rig.LinkState) {
		network.SetPeers(server, state)
		network.SetClients(server, state)
	}
	partitions := slices.Repeat([]partition{
		{"its peers", rig.Reset, network.SetPeers},
		{"its peers", rig.Silent, network.SetPeers},
		{"its clients", rig.Reset, network.SetClients},
		{"its clients", rig.Silent, network.SetClients},
		{"everyone", rig.Silent, everyone},
		{"one peer", rig.Reset, func(server int, state rig.LinkState) { network.SetRoute(server, (server+1)%3, state) }},
	}, *rounds)
	y.random.Shuffle(len(partitions), func(i, j int) { partitions[i], partitions[j] = partitions[j], partitions[i] })

	l := startLoad(t, y.Client(), 6)
	l.advance(50)
	for _, p := range partitions {
		server, began := network.Busiest(), time.Now()
		p.set(server, p.state)
		l.advanceAll()
		t.Logf("nats-%d cut from %s (%s): every session was served after %v", server, p.name, p.state, time.Since(began).Round(100*time.Millisecond))
		p.set(server, rig.Up)
		testfleet.Await(t, "the fleet to be whole", func() bool { return y.Yardctl("status", "--check").Status == 0 })
		l.advance(*requests / (10 * len(partitions)))
	}
	if found := l.check(y.Cluster); len(found) > 0 {
		t.Error(found)
	}
}
