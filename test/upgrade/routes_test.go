//go:build upgrade

package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestRoutes_GetTheirPasswordOneServerAtATime(t *testing.T) {
	t.Parallel()
	const servers = 3
	company, cluster := testregistry.NewCA(t), rig.InitCluster(t, releasedDir, servers)
	cluster.StartUnder(company)
	// Making a tenant's streams takes all three servers.
	awaitWhole := func(tenant string) {
		t.Helper()
		tries := 0
		testfleet.Await(t, "the cluster to be whole", func() bool {
			tries++
			return cluster.Yardctl("tenants", "add", fmt.Sprintf("%s-%d", tenant, tries)).Status == 0
		})
	}
	awaitWhole("before")

	fresh := filepath.Join(t.TempDir(), "fresh")
	args := []string{"init", fresh, "--root-secret", filepath.Join(cluster.Dir, "root.secret")}
	for i := range servers {
		clients, routes := cluster.Addresses(i)
		args = append(args, "--url", "tls://"+clients, "--route", routes)
	}
	rig.Start(t, "", filepath.Join(binDir, "yardctl"), args...).Wait().WantStatus(0)
	for i := range servers {
		for _, name := range []string{"nats.conf", "node.conf"} {
			testfleet.Check(t, os.Rename(filepath.Join(fresh, fmt.Sprint("nats-", i), name), filepath.Join(cluster.Folder(i), name)))
		}
		keepDataInPlace(t, filepath.Join(cluster.Folder(i), "node.conf"))
		cluster.Kill(i)
		cluster.Start(i)
		awaitWhole(fmt.Sprint("after", i))
	}
	if cluster.Admits(0, company) {
		t.Error("a server that has only a certificate of the same CA still joins")
	}
}

// keepDataInPlace makes the two edits that the changelog asks of an existing cluster.
func keepDataInPlace(t *testing.T, nodeConf string) {
	t.Helper()
	text, err := os.ReadFile(nodeConf)
	testfleet.Check(t, err)
	text = regexp.MustCompile(`(?m)^pid_file:.*$`).ReplaceAll(text, nil)
	text = regexp.MustCompile(`(?m)^DATA_PATH:.*$`).ReplaceAll(text, []byte(`DATA_PATH: "data"`))
	testfleet.Check(t, os.WriteFile(nodeConf, text, 0o600))
}
