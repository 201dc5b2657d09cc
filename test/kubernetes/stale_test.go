//go:build kubernetes

package kubernetes

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/kubernetes"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// rivals makes providers of one fleet with no worker around them, so that a test can order their calls.
type rivals func(changed keys) providers.Provider

func (n namespace) rivals(t *testing.T) rivals {
	key := wire.GenerateKey()
	record := wire.KeyRecord{Key: key.Public(), Role: wire.RoleWorker}
	return func(changed keys) providers.Provider {
		p, err := kubernetes.New(t.Context(), providers.Settings{
			Fleet:   key.Public(),
			Network: providers.Network{Unverified: true}, // a witness would come between the calls
			Decode:  func(into any) error { return yaml.Unmarshal([]byte(strings.Join(n.block(changed), "\n")), into) },
			Prove: func(scope wire.Digest, nonce [32]byte) []byte {
				return (&wire.Proof{Scope: scope, Nonce: nonce}).Seal(wire.Signer{Key: key, Record: record.Seal(key)})
			},
		})
		check(t, err)
		return p
	}
}

// intercepted returns a kubeconfig whose requests pass through allow, which may hold one up or refuse it.
func intercepted(t *testing.T, allow func(*http.Request) bool) string {
	config, err := adminConfig()
	check(t, err)
	target, err := url.Parse(config.Host)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(config)
	check(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !allow(r) {
			http.Error(w, "refused by the test", http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return editedKubeconfig(t, func(cluster *clientcmdapi.Cluster, auth *clientcmdapi.AuthInfo) {
		*cluster, *auth = clientcmdapi.Cluster{Server: server.URL}, clientcmdapi.AuthInfo{}
	})
}

func open(t *testing.T, p providers.Provider, generation uint64) providers.Sandbox {
	t.Helper()
	s, err := p.Open(t.Context(), providers.Ref{Generation: generation})
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// wantLive requires that nothing of a sandbox has been deleted, and that it runs a job.
func (n namespace) wantLive(t *testing.T, s providers.Sandbox, collections ...string) {
	t.Helper()
	for _, collection := range collections {
		if found := n.list(t, collection); len(found) != 1 || found[0].DeletionTimestamp != nil {
			t.Fatalf("%s holds %+v, want one that is not being deleted", n.path(collection), found)
		}
	}
	if s == nil {
		return
	}
	exit, err := s.Run(t.Context(), providers.Job{
		Seq: 1, Request: &wire.ExecutionRequest{Op: wire.OpRun, Argv: []string{"true"}}, Timeout: time.Minute, Stdout: nowhere{}, Stderr: nowhere{},
	})
	if err != nil || exit.Status != wire.StatusCompleted || exit.Code != 0 {
		t.Errorf("a job ended %+v, %v", exit, err)
	}
}

type nowhere struct{}

func (nowhere) WriteAt(p []byte, _ int64) (int, error) { return io.Discard.Write(p) }

func TestAStaleWorkersFailedStartSparesTheNewOwnersSandbox(t *testing.T) {
	t.Parallel()
	connects := func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/portforward") }
	// The session moves while the stale worker's request is on its way.
	for name, movesDuring := range map[string]func(*http.Request) bool{
		"BeforeItMakesThePod": func(r *http.Request) bool {
			return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/pods")
		},
		"BeforeItConnects":      connects,
		"BeforeItDeletesThePod": func(r *http.Request) bool { return r.Method == http.MethodDelete },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			newProvider := n.rivals(t)
			held, moved, failed := make(chan struct{}), make(chan struct{}), make(chan error, 1)
			hold := sync.OnceFunc(func() { close(held) })
			stale := newProvider(keys{"kubeconfig": intercepted(t, func(r *http.Request) bool {
				if movesDuring(r) {
					hold()
					select {
					case <-moved:
					case <-t.Context().Done():
					}
				}
				return !connects(r)
			})})
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), 2*providertest.Patience)
				defer cancel()
				_, err := stale.Open(ctx, providers.Ref{Generation: 1})
				failed <- err
			}()
			select {
			case <-held:
			case err := <-failed:
				t.Fatalf("the first Open ended early, with %v", err)
			}

			s := open(t, newProvider(nil), 2)
			close(moved)
			if err := <-failed; err == nil {
				t.Fatal("the stale Open succeeded")
			}
			n.wantLive(t, s, pods, claims, policies)
			if !s.Info().Created {
				t.Error("the first Open to succeed does not report the new volume")
			}
		})
	}
}

func TestAStaleWorkerSparesAPodThatIsStarting(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	p := n.rivals(t)(keys{"node_selector": "{no: where}", "scheduling_timeout": "10m"})
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	defer func() { cancel(); <-ended }()
	go func() {
		defer close(ended)
		_, _ = p.Open(ctx, providers.Ref{Generation: 2}) // it waits until it is cancelled
	}()
	await(t, "the pod to be made", func() bool { return len(n.list(t, pods)) > 0 })
	bounded, stop := context.WithTimeout(ctx, providertest.Patience)
	defer stop()
	if _, err := p.Open(bounded, providers.Ref{Generation: 1}); !errors.Is(err, providers.ErrSuperseded) {
		t.Errorf("the stale Open failed with %v, want %v", err, providers.ErrSuperseded)
	}
	n.wantLive(t, nil, pods, claims, policies)
}

func TestThePolicyOutlastsItsSandboxes(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	p := n.rivals(t)(nil)
	handle := open(t, p, 1).Info().Handle
	name := n.nameOf(t, wire.Digest{})
	before := n.policy(t)

	check(t, p.(providers.Discarder).Discard(t.Context(), handle))
	n.wantLive(t, nil, claims, policies)
	s := open(t, p, 2)
	n.wantLive(t, s, pods)
	if after := n.policy(t); after.UID != before.UID || s.Info().Created {
		t.Errorf("after a Discard, the policy %s is %s and Created is %v; want the same policy and volume", before.UID, after.UID, s.Info().Created)
	}

	check(t, p.Stop(t.Context(), handle))
	n.delete(t, claims, name)
	n.awaitEmpty(t)
	n.wantLive(t, nil, policies)
}
