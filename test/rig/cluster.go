package rig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/testing/testbin"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// NATSServer returns the path of the program, at the version in go.mod.
// It is not left to go tool, which ignores -trimpath and so compiles every dependency again.
var NATSServer = sync.OnceValues(func() (string, error) {
	dir, err := testbin.Build("github.com/nats-io/nats-server/v2")
	return filepath.Join(dir, "nats-server"), err
})

// A Cluster is what `yardctl init` wrote, with TLS, and the NATS servers that run from it.
type Cluster struct {
	Dir string
	// Bin is the folder of yardctl, and of the programs of each new worker.
	Bin string

	t         testing.TB
	addresses []string
	servers   []*exec.Cmd
}

// NewCluster starts the servers, and no worker.
func NewCluster(t testing.TB, bin string, servers int, initFlags ...string) *Cluster {
	t.Helper()
	c := InitCluster(t, bin, servers, initFlags...)
	for i := range servers {
		c.Start(i)
	}
	return c
}

// InitCluster only writes the files.
func InitCluster(t testing.TB, bin string, servers int, initFlags ...string) *Cluster {
	t.Helper()
	c := &Cluster{Dir: filepath.Join(t.TempDir(), "fleet"), Bin: bin, t: t, servers: make([]*exec.Cmd, servers)}
	args := append([]string{"init", c.Dir}, initFlags...)
	for range servers {
		c.addresses = append(c.addresses, FreeAddress())
		args = append(args, "--url", "tls://"+c.addresses[len(c.addresses)-1], "--route", FreeAddress())
	}
	c.Yardctl(args...).WantStatus(0)
	t.Cleanup(func() {
		for i := range servers {
			c.Kill(i)
			if log, _ := os.ReadFile(filepath.Join(c.Folder(i), "log")); t.Failed() {
				t.Logf("the end of the log of nats-%d:\n%s", i, log[max(0, len(log)-2000):])
			}
		}
	})
	return c
}

// Start returns once a server listens.
func (c *Cluster) Start(server int) {
	c.t.Helper()
	program, err := NATSServer()
	testfleet.Check(c.t, err)
	cmd := exec.Command(program, "-c", "nats.conf")
	cmd.Dir = c.Folder(server)
	startLogged(c.t, cmd, filepath.Join(cmd.Dir, "log"))
	c.servers[server] = cmd
	testfleet.Await(c.t, "NATS to listen", func() bool {
		conn, err := net.DialTimeout("tcp", c.addresses[server], time.Second)
		return err == nil && conn.Close() == nil
	})
}

// PID returns a running server's.
func (c *Cluster) PID(server int) int { return c.servers[server].Process.Pid }

// Kill sends a server SIGKILL, if it is running.
func (c *Cluster) Kill(server int) {
	if cmd := c.servers[server]; cmd != nil {
		testfleet.Check(c.t, cmd.Process.Kill())
		_ = cmd.Wait() // it says "killed"
		c.servers[server] = nil
	}
}

// Operator returns the path of the first operator's credentials.
func (c *Cluster) Operator() string { return filepath.Join(c.Dir, "operators", "operator.creds") }

// Agent returns the path of the first agent's credentials.
func (c *Cluster) Agent() string { return filepath.Join(c.Dir, "agents", "default", "agent.creds") }

// NewWorker makes a node of the fleet.
func (c *Cluster) NewWorker() *Worker {
	return NewWorker(c.t, c.Bin, filepath.Join(c.Dir, "worker", "worker.creds"))
}

// Yardctl runs it to its end, as the operator.
func (c *Cluster) Yardctl(args ...string) providertest.Outcome {
	c.t.Helper()
	return Start(c.t, c.Operator(), filepath.Join(c.Bin, "yardctl"), args...).Wait()
}

// Start starts a program with some credentials.
func Start(t testing.TB, credentials, program string, args ...string) *providertest.Process {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), creds.Variable+"="+credentials)
	return providertest.Start(t, cmd)
}

// Client connects as the first agent.
func (c *Cluster) Client() *client.Client {
	c.t.Helper()
	agent, err := client.Connect(c.t.Context(), client.Config{Credentials: c.Agent()})
	testfleet.Check(c.t, err)
	c.t.Cleanup(agent.Close)
	return agent
}

// NATS connects as the operator, past Sandyard's own code.
func (c *Cluster) NATS() *nats.Conn {
	c.t.Helper()
	operator, err := creds.Load(c.Operator(), wire.RoleOperator)
	testfleet.Check(c.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(operator.TLSCA))
	nc, err := nats.Connect(strings.Join(operator.URLs, ","), nats.UserJWTAndSeed(operator.NATSJWT, operator.NATSSeed),
		nats.Secure(&tls.Config{RootCAs: roots}), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
	testfleet.Check(c.t, err)
	c.t.Cleanup(nc.Close)
	return nc
}

// BackUp copies the data of every server while it is stopped, and returns what puts those copies back.
func (c *Cluster) BackUp() (restore func()) {
	c.t.Helper()
	copies := c.t.TempDir()
	whileStopped := func(step func(data, copied string) error) {
		for i := range c.servers {
			c.Kill(i)
		}
		for i := range c.servers {
			name := fmt.Sprint("nats-", i)
			testfleet.Check(c.t, step(filepath.Join(c.Dir, name, "data"), filepath.Join(copies, name)))
			c.Start(i)
		}
	}
	whileStopped(func(data, copied string) error { return os.CopyFS(copied, os.DirFS(data)) })
	return func() {
		whileStopped(func(data, copied string) error {
			return errors.Join(os.RemoveAll(data), os.CopyFS(data, os.DirFS(copied)))
		})
	}
}
