//go:build kubernetes

package kubernetes

import (
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const attached = "environment: attached"

func TestAnAttachedPodIsUsedAndNeverHarmed(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	box := n.session(t, keys{"namespace": "elsewhere", "language_runtimes": "{python: [python3]}"}, attached, "attach_to: "+quote(string(n)+"/theirs:app"))
	wantRefusal(t, run(box, "true"), wire.CodeProviderUnavailable, "does not exist")
	wantUntouched := n.startForeignPod(t, "theirs", "labels: {}")

	r := box.Do(client.Command(`cat; echo "$PWD $A"; echo oops >&2; exit 3`), client.Options{Stdin: strings.NewReader("in\n"), Cwd: "/tmp", Env: map[string]string{"A": "b c"}})
	if r.ExitCode != 3 || string(r.Stdout) != "in\n/tmp b c\n" || string(r.Stderr) != "oops\n" {
		t.Errorf("got %s\nwant exit code 3, its input, folder and variable, and its stderr", describe(r))
	}
	wantOutput(t, box.Do(client.Code("python", "print(6 * 7)"), client.Options{}), "42\n")
	if r := box.Do(client.Argv("absent"), client.Options{}); r.ExitCode != 127 || !strings.Contains(string(r.Stderr), "absent") {
		t.Errorf("got %s\nwant exit code 127, and the program named", describe(r))
	}
	wantRefusal(t, box.Do(client.ReadFile("f"), client.Options{}), wire.CodeCapabilityUnsupported, "")

	r = box.Do(client.Command("until test -e /tmp/go; do sleep 0.1; done; echo late; touch /tmp/lived"), client.Options{Timeout: 2 * time.Second})
	if r.Status != wire.StatusTimedOut || len(r.Notices) != 1 || r.Notices[0].Code != wire.NoticeStillRunning {
		t.Errorf("got %s\nwant timed_out, with %s", describe(r), wire.NoticeStillRunning)
	}
	box.Want("touch /tmp/go; until test -e /tmp/lived; do sleep 0.1; done", "")

	box.OK(client.Destroy(client.DestroyOptions{}))
	box.Fleet.Worker(t, "stop").WantStatus(0)
	wantUntouched()
	if made := len(n.list(t, pods)) - 1 + len(n.list(t, claims)) + len(n.list(t, policies)); made > 0 {
		t.Errorf("the worker made %d objects, want none", made)
	}
}

func TestAnAttachedPodIsUsedAsTheUser(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	n.startForeignPod(t, "theirs", "labels: {}")
	n.grant(t, "User", "ada", `[{apiGroups: [""], resources: [pods/exec], resourceNames: [theirs], verbs: [create]}]`)
	as := n.fleetOfUsers(t, nil, attached, "attach_to: theirs")
	wantOutput(t, as("ada", client.Command("cat /etc/hostname")), "theirs\n")
	wantRefusal(t, as("bob", client.Command("true")), wire.CodePermissionDenied, "pods/exec")
}
