//go:build kubernetes

package kubernetes

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestAPodThatCannotStartSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	const absent = `"127.0.0.1:1/absent:1"` // the node's own loopback, where no registry listens
	for name, c := range map[string]struct {
		keys    keys
		prepare func(*testing.T, namespace) keys
		code    wire.Code
		why     string
	}{
		"Image":         {keys: keys{"image": absent}, code: wire.CodeProviderUnavailable, why: "127.0.0.1:1/absent:1"},
		"GuestImage":    {keys: keys{"guest_image": absent, "image_pull_policy": "Never"}, code: wire.CodeProviderUnavailable, why: "ErrImageNeverPull"},
		"InitContainer": {keys: keys{"guest_image": quote(pauseImage)}, code: wire.CodeProviderUnavailable, why: "/usr/local/bin/guest"},
		"Scheduling":    {keys: keys{"node_selector": "{no: where}"}, code: wire.CodeProviderUnavailable, why: "node affinity/selector"},
		"Admission":     {keys: keys{"runtime_class": "absent"}, code: wire.CodeProviderUnavailable, why: `RuntimeClass "absent" not found`},
		"StorageClass":  {keys: keys{"storage_class": "absent"}, code: wire.CodeProviderUnavailable, why: `"absent" not found`},
		"PodQuota":      {prepare: forbid("pods"), code: wire.CodeQuotaExceeded, why: "pods=0"},
		"ClaimQuota":    {prepare: forbid("persistentvolumeclaims"), code: wire.CodeQuotaExceeded, why: "persistentvolumeclaims=0"},
		"RBAC":          {prepare: withoutRule("create, delete]},", "delete]},"), code: wire.CodeProviderUnavailable, why: `cannot create resource "persistentvolumeclaims"`},
		"RBACToConnect": {prepare: withoutRule("pods/portforward, ", ""), code: wire.CodeProviderUnavailable, why: "pods/portforward"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			if c.prepare != nil {
				c.keys = c.prepare(t, n)
			}
			box := n.session(t, c.keys)
			wantRefusal(t, run(box, "true"), c.code, c.why)
			await(t, "the pod to go", func() bool { return len(n.list(t, pods)) == 0 })
			// The unused claim is left to a sweep, and a worker begins with one.
			box.Fleet.Worker(t, "stop").WantStatus(0)
			box.Fleet.Submit(t, "sessions").WantStatus(0)
			n.awaitEmpty(t)
		})
	}
}

func forbid(resource string) func(*testing.T, namespace) keys {
	return func(t *testing.T, n namespace) keys {
		n.create(t, quotas, fmt.Sprintf("{metadata: {name: none}, spec: {hard: {%s: 0}}}", resource))
		await(t, "the quota to be counted", func() bool {
			var quota corev1.ResourceQuota
			return n.get(t, quotas, "none", &quota) && len(quota.Status.Used) > 0
		})
		return nil
	}
}

func withoutRule(text, instead string) func(*testing.T, namespace) keys {
	return func(t *testing.T, n namespace) keys {
		n.grant(t, "User", "worker", strings.Replace(workerRules, text, instead, 1))
		return keys{"kubeconfig": kubeconfigOf(t, "worker")}
	}
}

func TestAFailedStartKeepsTheFilesThatWereThere(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	box := n.session(t, nil)
	box.Want("echo a > f", "")
	n.remove(t, pods, n.nameOf(t, box.Scope()))
	forbid("pods")(t, n)
	wantRefusal(t, run(box, "true"), wire.CodeQuotaExceeded, "pods=0")
	n.remove(t, quotas, "none")
	wantOutput(t, run(box, "cat f"), "a\n", wire.NoticeSandboxRestarted)
}

func TestSchedulingTimeoutWaitsForANodeAndSaysSo(t *testing.T) {
	t.Parallel()
	label := "sandyard.dev/test-" + randomName()
	box := newNamespace(t).session(t, keys{"node_selector": "{" + label + ": here}", "scheduling_timeout": "80s"})
	waiting := make(chan struct{})
	noteWaiting := sync.OnceFunc(func() { close(waiting) })
	task, _, err := box.Fleet.Client(t).Start(t.Context(), client.Command("echo ran"), client.Options{Session: box.Name, Progress: func(message string) {
		if strings.Contains(message, "no node can take the pod") {
			noteWaiting()
		}
	}})
	check(t, err)
	ended := make(chan *client.Result, 1)
	go func() {
		r, _ := task.Wait(t.Context()) // the result holds the error
		ended <- r
	}()
	select {
	case <-waiting:
	case r := <-ended:
		t.Fatalf("got %s\nwant it to wait", describe(r))
	case <-time.After(providertest.Patience):
		t.Fatal("no progress was reported")
	}

	var nodes corev1.NodeList
	call(t, http.MethodGet, "/api/v1/nodes", "", &nodes)
	for _, node := range nodes.Items {
		set := func(value string) {
			call(t, http.MethodPatch, "/api/v1/nodes/"+node.Name, fmt.Sprintf(`{"metadata": {"labels": {%q: %s}}}`, label, value), nil)
		}
		set(`"here"`)
		t.Cleanup(func() { set("null") })
	}
	wantOutput(t, <-ended, "ran\n")
}

func TestABadKeyStopsTheWorkerAtStartUp(t *testing.T) {
	t.Parallel()
	n := namespace("unused")
	for why, config := range map[string]string{
		`"port_forward" "exec"`:       n.config(keys{"connect": "ssh"}),
		`"IfNotPresent"`:              n.config(keys{"image_pull_policy": "sometimes"}),
		"storage_mb is 0":             n.config(keys{"storage_mb": "0"}),
		"name of a namespace":         n.config(keys{"namespace": "a/b"}),
		"context: absent":             n.config(keys{"context": "absent"}),
		"[namespace/]pod[:container]": n.config(nil, "environment: attached", "attach_to: a/b/c"),
	} {
		fleet := providertest.NewFleet(t, binDir, config)
		if outcome := fleet.Worker(t, "check").WantInStderr(why); outcome.Status == 0 {
			t.Errorf("%v\nwant a failure", outcome)
		}
		fleet.Configure(t, n.config(nil))
	}
}
