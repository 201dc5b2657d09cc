//go:build kubernetes

package kubernetes

import (
	"net/http"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// The rules that docs/providers/kubernetes.md gives for a user.
const (
	makeRules    = `[{apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [create, delete]}]`
	connectRules = `[{apiGroups: [""], resources: [pods/portforward, pods/exec], verbs: [create]}]`
)

// fleetOfUsers starts a fleet whose profile impersonates, and returns the way to send it a user's request.
func (n namespace) fleetOfUsers(t *testing.T, changed keys, settings ...string) func(user string, action client.Action, groups ...string) *client.Result {
	agent := providertest.NewFleet(t, binDir, n.config(changed, append(settings, "identity: {mode: user}")...)).Client(t)
	return func(user string, action client.Action, groups ...string) *client.Result {
		r, _ := agent.Do(testfleet.Context(t), action, client.Options{User: user, Groups: groups}) // the result holds the error
		return r
	}
}

func TestTheClusterDecidesWhatAUserMayDo(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"port_forward", "exec"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			as := n.fleetOfUsers(t, keys{"connect": route})
			do := func(action client.Action, groups ...string) *client.Result { return as("ada", action, groups...) }
			whoami := client.Command("id -u")
			n.grant(t, "Group", "makers", makeRules)
			connecting := n.grant(t, "Group", "runners", connectRules)

			wantRefusal(t, do(whoami), wire.CodePermissionDenied, `the user "ada"`)
			wantRefusal(t, do(whoami, "runners"), wire.CodePermissionDenied, `User "ada" cannot create resource "persistentvolumeclaims"`)
			n.awaitEmpty(t)
			wantOutput(t, do(whoami, "makers", "runners"), "1000\n")

			n.remove(t, bindings, connecting)
			await(t, "the revocation to reach the warm sandbox", func() bool { return do(whoami, "makers", "runners").Error != nil })
			wantRefusal(t, do(whoami, "makers", "runners"), wire.CodePermissionDenied, "create pods/")

			destroy := client.Destroy(client.DestroyOptions{})
			wantRefusal(t, do(destroy, "runners"), wire.CodePermissionDenied, "delete pods")
			wantOutput(t, do(destroy, "makers"), "")
			n.awaitEmpty(t)
		})
	}
}

func TestImpersonationFailsClosed(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	as := n.fleetOfUsers(t, nil)
	wantRefusal(t, as("", client.Command("true")), wire.CodePermissionDenied, "names none")
	for why, group := range map[string]string{"does not govern": "system:masters", "space": " system:masters"} {
		wantRefusal(t, as("ada", client.Command("true"), group), wire.CodePermissionDenied, why)
	}
	n.awaitEmpty(t)
}

func TestAWorkerThatMayNotImpersonateDoesNotActAsItself(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.grant(t, "User", "system:serviceaccount:"+string(n)+":default", workerRules)
	n.grant(t, "User", "ada", workerRules)
	var token struct{ Status struct{ Token string } }
	call(t, http.MethodPost, n.path(accounts)+"/default/token", "spec: {}", &token)
	own := editedKubeconfig(t, func(_ *clientcmdapi.Cluster, auth *clientcmdapi.AuthInfo) {
		*auth = clientcmdapi.AuthInfo{Token: token.Status.Token}
	})
	as := n.fleetOfUsers(t, keys{"kubeconfig": own})
	wantRefusal(t, as("ada", client.Command("true")), wire.CodeProviderUnavailable, "cannot impersonate")
	n.awaitEmpty(t)
}
