//go:build kubernetes

package kubernetes

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestASandboxThatIsNotCutOffRunsNoJob(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		enforcement
		keys keys
	}{
		"NothingIsEnforced":        {},
		"WhateverTheOperatorSays":  {keys: keys{"network_policy": "true"}},
		"OnlyTheAPIIsOutOfReach":   {enforcement: enforcement{node: true}},
		"OnlyThePodsAreOutOfReach": {enforcement: enforcement{pods: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			n.enforce(t, c.enforcement)
			wantRefusal(t, run(n.session(t, c.keys), "true"), wire.CodePolicyUnenforceable, "not cut off")
			await(t, "the pods to go", func() bool { return len(n.list(t, pods)) == 0 })
		})
	}
}

func TestOneSandboxCannotReadAnothersServer(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	ada := n.session(t, nil)
	const fetch = "curl -s -o /dev/null -m 2 --noproxy '*' http://%s:8000/ && echo read || echo failed"
	ada.Want("python3 -m http.server 8000 > /dev/null 2>&1 & until curl -s -o /dev/null --noproxy '*' 127.0.0.1:8000; do sleep 0.1; done", "")
	address := n.pod(t, n.nameOf(t, ada.Scope())).Status.PodIP
	ada.Want(fmt.Sprintf(fetch, address), "read\n")
	eve := ada.Fleet.Session(t, "default")
	eve.Want(fmt.Sprintf(fetch, address), "failed\n")
	await(t, "the witness to go", func() bool { return len(n.list(t, pods)) == 2 })
	n.wantLive(t, nil, policies) // one for both

	n.enforce(t, enforcement{})
	await(t, "the policy to lapse", func() bool { return eve.OK(client.Command(fmt.Sprintf(fetch, address))) == "read\n" })
	wantRefusal(t, run(ada.Fleet.Session(t, "default"), "true"), wire.CodePolicyUnenforceable, "not cut off")
}

func TestAPodThatWasNotProbedServesNoStrictProfile(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.enforce(t, enforcement{})
	box := n.session(t, nil, "policy: {strict: false}")
	box.Want("echo ran", "ran\n")
	box.Fleet.Worker(t, "check").WantStatus(0).WantInStderr("cannot enforce network_egress")
	box.Fleet.Configure(t, n.config(nil))
	box.Fleet.Submit(t, "run", "--session", box.Name, "--", "echo ran").Want(125, "").WantInStderr("policy_unenforceable")
}

func TestAWitnessThatHasGoneProvesNothing(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.enforce(t, enforcement{node: true})
	box := n.session(t, nil)
	task, _, err := box.Fleet.Client(t).Start(t.Context(), client.Command("echo ran"), client.Options{Session: box.Name})
	check(t, err)
	await(t, "the sandbox's pod to follow its witness", func() bool { return len(n.list(t, pods)) == 2 })
	var witnesses corev1.PodList
	call(t, http.MethodGet, n.path(pods)+"?labelSelector=sandyard.dev/witness", "", &witnesses)
	n.delete(t, pods, witnesses.Items[0].Name)
	r, _ := task.Wait(t.Context()) // the result holds the error
	wantRefusal(t, r, wire.CodeProviderUnavailable, "is not listening")
}
