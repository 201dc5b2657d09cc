//go:build kubernetes

package kubernetes

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keys holds the YAML values of a kubernetes block.
type keys map[string]string

// block returns the lines of a block that works in the namespace, with some keys changed.
func (n namespace) block(changed keys) []string {
	all := keys{"namespace": string(n), "image": quote(baseImage), "guest_image": quote(guestImage), "storage_mb": "1024"}
	maps.Copy(all, changed)
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		lines = append(lines, key+": "+all[key])
	}
	return lines
}

func quote(s string) string { return fmt.Sprintf("%q", s) }

// config has one profile, "default". settings are its further keys, each as "key: value".
func (n namespace) config(changed keys, settings ...string) string {
	profile := append([]string{"type: kubernetes", "kubernetes: {" + strings.Join(n.block(changed), ", ") + "}"}, settings...)
	return "profiles:\n  default: {" + strings.Join(profile, ", ") + "}\n"
}

// session is the first of a new local fleet.
func (n namespace) session(t *testing.T, changed keys, settings ...string) *providertest.Session {
	return providertest.NewFleet(t, binDir, n.config(changed, settings...)).Session(t, "default")
}

// editedKubeconfig returns the path of a changed copy of the administrator's.
func editedKubeconfig(t *testing.T, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) string {
	file := loadKubeconfig(t)
	current := file.Contexts[file.CurrentContext]
	edit(file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo])
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, clientcmd.WriteToFile(*file, path))
	return path
}

// kubeconfigOf returns one for a worker that has only what a test grants to this user.
func kubeconfigOf(t *testing.T, user string) string {
	return editedKubeconfig(t, func(_ *clientcmdapi.Cluster, auth *clientcmdapi.AuthInfo) { auth.Impersonate = user })
}

func describe(r *client.Result) string {
	return fmt.Sprintf("%s, exit code %d, stdout %.300q, stderr %.1000q, notices %v, error %v", r.Status, r.ExitCode, r.Stdout, r.Stderr, r.Notices, r.Err())
}

// wantOutput requires exit code 0, this stdout, and just these notices.
func wantOutput(t *testing.T, r *client.Result, stdout string, notices ...wire.NoticeCode) {
	t.Helper()
	sameNotices := slices.EqualFunc(r.Notices, notices, func(n wire.Notice, code wire.NoticeCode) bool { return n.Code == code })
	if r.Status != wire.StatusCompleted || r.ExitCode != 0 || string(r.Stdout) != stdout || !sameNotices {
		t.Fatalf("got %s\nwant %q, and the notices %v", describe(r), stdout, notices)
	}
}

func wantRefusal(t *testing.T, r *client.Result, code wire.Code, inMessage string) {
	t.Helper()
	why := cmp.Or(r.Error, &wire.Error{})
	if r.Status != wire.StatusRefused || why.Code != code || !strings.Contains(why.Message, inMessage) {
		t.Fatalf("got %s\nwant the refusal %s, with %q", describe(r), code, inMessage)
	}
	t.Log(why)
}

func run(box *providertest.Session, command string) *client.Result {
	return box.Do(client.Command(command), client.Options{})
}
