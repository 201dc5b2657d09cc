package e2e

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestCluster_UnderACompanysCAAdmitsOnlyItsOwnServers(t *testing.T) {
	t.Parallel()
	company, cluster := testregistry.NewCA(t), rig.InitCluster(t, binDir, 3)
	cluster.StartUnder(company)
	// Making a tenant's streams takes all three servers.
	testfleet.Await(t, "the cluster to form", func() bool { return cluster.Yardctl("tenants", "add", "globex").Status == 0 })
	for member := range 3 {
		if cluster.Admits(member, company) {
			t.Fatalf("server %d made a route to a server that has only a certificate of the same CA", member)
		}
	}
}
