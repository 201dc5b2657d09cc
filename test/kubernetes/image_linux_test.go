//go:build kubernetes

package kubernetes

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/testing/testengine"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSessionImages(t *testing.T) {
	t.Parallel()
	registry, n := registryOnNode(t), newNamespace(t)
	login, err := os.ReadFile(testimage.AuthFile(t, registry.Host, testengine.User, testengine.Password))
	check(t, err)
	n.create(t, "/api/v1/namespaces/%s/secrets", fmt.Sprintf("{metadata: {name: login}, type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: %q}}", login))
	testengine.Images(t, testengine.Engine{
		Registry: registry,
		Fleet: func(t *testing.T, policy string, loggedIn bool) *providertest.Fleet {
			changed := keys{}
			if loggedIn {
				changed["pull_secrets"] = "[login]"
			}
			return providertest.NewFleet(t, binDir, n.config(changed, "policy: "+policy))
		},
		RemoveCompute: func(t *testing.T, s *providertest.Session) { n.remove(t, pods, n.nameOf(t, s.Scope())) },
	})
}

// registryOnNode listens on the loopback of the testbed's node.
func registryOnNode(t *testing.T) (registry *testimage.Registry) {
	if testbedTools() == "" {
		t.Skip("only the testbed's node can reach a registry of the test's")
	}
	inside := exec.Command(testbed, "k8s", "enter", "sh", "-c", "echo; exec cat")
	input, err := inside.StdinPipe()
	check(t, err)
	output, err := inside.StdoutPipe()
	check(t, err)
	check(t, inside.Start())
	defer func() {
		input.Close()
		check(t, inside.Wait())
	}()
	_, err = output.Read(make([]byte, 1))
	check(t, err)
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", inside.Process.Pid))
	check(t, err)
	defer network.Close()

	var listening sync.WaitGroup
	listening.Go(func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with this goroutine
		if err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err == nil {
			registry = testimage.NewRegistry(t)
		}
	})
	listening.Wait()
	check(t, err)
	return registry
}

func TestWritableRootIsRefused(t *testing.T) {
	t.Parallel()
	wantRefusal(t, run(newNamespace(t).session(t, nil, "policy: {writable_root: true}"), "true"), wire.CodePolicyUnenforceable, "writable_root")
}
