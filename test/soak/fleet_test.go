//go:build soak && linux

package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/test/rig"
)

const config = `
worker: {listen: "127.0.0.1:0", max_sandboxes: 6}
egress: {ca_file: %q}
extensions: {enabled: true}
profiles:
  default:
    idle_timeout: 2s
    policy:
      memory_mb: 256
      disk_mb: 256
      strict: false
      network_egress: allowlist
      network_allow: [%[2]q]
      network_allow_private: [127.0.0.1/32]
      credentials: [{host: %[2]q, header: X-Key, value_env: SOAK_KEY}]
  once:
    scope: per_call
`

// emptyModule is WebAssembly whose _start returns at once.
const emptyModule = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
	"\x07\x13\x02\x06_start\x00\x00\x06memory\x02\x00" + "\x0a\x04\x01\x02\x00\x0b"

// A fleet is NATS, a worker and a gateway, each a process, with a client and an origin in this one.
type fleet struct {
	cluster *rig.Cluster
	worker  *rig.Worker
	client  *client.Client
	origin  *testregistry.Server

	gateway                        *exec.Cmd
	gatewayURL, apiKey, metricsURL string

	mu   sync.Mutex
	most usage
	// cgroups holds a pattern for the worker's, in each hierarchy that a job has been seen in.
	cgroups map[string]bool
}

func startFleet(t *testing.T) *fleet {
	ca := testregistry.NewCA(t)
	f := &fleet{cluster: rig.NewCluster(t, binDir, 1), most: usage{}, cgroups: map[string]bool{}}
	f.origin = ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Key") == "the-secret-value")
	}))
	f.worker = f.cluster.NewWorker()
	f.worker.Env = []string{"SOAK_KEY=the-secret-value"}
	f.worker.Start(fmt.Sprintf(config, ca.File(), f.origin.Host))
	f.client, f.metricsURL = f.cluster.Client(), f.worker.URL()+"/metrics"

	keys := filepath.Join(t.TempDir(), "keys")
	f.gateway = f.command("gateway", "--api-key-file", keys)
	f.gatewayURL = rig.Gateway(t, f.gateway)
	key, err := os.ReadFile(keys)
	testfleet.Check(t, err)
	f.apiKey = strings.TrimSpace(string(key))

	s := session{f, t, "builder"}
	s.want(client.WriteFile("empty.wasm", []byte(emptyModule), 0o644), client.Options{}, "completed 0 ")
	s.want(client.Promote("empty.wasm", client.Promotion{Name: "empty"}), client.Options{}, "completed 0 ")
	s.destroy()
	var questions []struct{ ID string }
	testfleet.Check(t, json.Unmarshal([]byte(f.cluster.Yardctl("approvals", "--json").WantStatus(0).Stdout), &questions))
	f.cluster.Yardctl("approve", questions[0].ID).WantStatus(0)
	return f
}

// command prepares one of the agent's programs.
func (f *fleet) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(binDir, program), args...)
	cmd.Env = append(os.Environ(), "SANDYARD_CREDS="+f.cluster.Agent())
	return cmd
}
