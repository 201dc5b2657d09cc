//go:build kubernetes

package kubernetes

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sourcegraph/conc"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A relay stands between a worker and the API server. While it is cut, it hangs up on everyone.
type relay struct {
	kubeconfig string

	mu  sync.Mutex
	up  context.Context
	cut context.CancelFunc
}

func startRelay(t *testing.T) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{}
	r.mend()
	var server string
	r.kubeconfig = editedKubeconfig(t, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		u, err := url.Parse(cluster.Server)
		check(t, err)
		server, cluster.TLSServerName = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")), cmp.Or(cluster.TLSServerName, u.Hostname())
		u.Host = listener.Addr().String()
		cluster.Server = u.String()
	})

	var all conc.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		r.cut()
		all.Wait()
	})
	all.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			all.Go(func() { r.pass(near, server) })
		}
	})
	return r
}

func (r *relay) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.up, r.cut = context.WithCancel(context.Background())
}

func (r *relay) pass(near net.Conn, server string) {
	defer near.Close()
	r.mu.Lock()
	ctx, hangUp := context.WithCancel(r.up)
	r.mu.Unlock()
	defer hangUp()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", server)
	if err != nil {
		return
	}
	defer far.Close()
	for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() {
			_, _ = io.Copy(ends[0], ends[1]) // however it ends, so does the connection
			hangUp()
		}()
	}
	<-ctx.Done()
}

func TestAnUnreachableClusterStopsTheWorkerAtStartUp(t *testing.T) {
	t.Parallel()
	r := startRelay(t)
	fleet := providertest.NewFleet(t, binDir, "")
	relative, err := filepath.Rel(filepath.Dir(fleet.Config), r.kubeconfig)
	check(t, err)
	fleet.Configure(t, newNamespace(t).config(keys{"kubeconfig": relative}))
	r.cut()
	if outcome := fleet.Worker(t, "dev").WantInStderr("reach the cluster at https://127.0.0.1:"); outcome.Status == 0 {
		t.Errorf("%v\nwant a failure", outcome)
	}
	r.mend()
	fleet.Worker(t, "check").WantStatus(0)
}

func TestAnOutageLosesNeitherTheSandboxNorItsJob(t *testing.T) {
	t.Parallel()
	r := startRelay(t)
	box := newNamespace(t).session(t, keys{"kubeconfig": r.kubeconfig})
	box.Want("echo same > /dev/shm/boot", "")

	r.cut()
	time.Sleep(time.Second) // for the worker to notice, or it would hold the job for the sandbox's return
	wantRefusal(t, run(box, "echo refused >> tally"), wire.CodeProviderUnavailable, "127.0.0.1")
	r.mend()

	outage := onWrite(sync.OnceFunc(func() {
		r.cut()
		time.AfterFunc(3*time.Second, r.mend)
	}))
	wantOutput(t, box.Do(client.Command("echo x >> tally; echo before; sleep 1; cat tally /dev/shm/boot"), client.Options{Stdout: outage}), "before\nx\nsame\n")
}

// onWrite is a writer that discards, and is called at each write.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}
