//go:build s3 && linux

package s3

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/test/rig"
)

const inJetStream = "profiles: {default: {}}\n"

func TestFleet_SwitchesToS3AndRestoresItFromABackUp(t *testing.T) {
	t.Parallel()
	b, c, backup := newBucket(t), rig.NewCluster(t, binDir, 1), filepath.Join(t.TempDir(), "backup")
	inS3 := inJetStream + "snapshots: {store: '" + b.location() + "'}\n"
	submit := func(args ...string) providertest.Outcome {
		t.Helper()
		return rig.Start(t, c.Agent(), filepath.Join(binDir, "submit"), args...).Wait()
	}
	// Each node is new, and so has no layer in its cache.
	var w *rig.Worker
	replaceNode := func(config string) {
		t.Helper()
		if w != nil {
			w.Signal(syscall.SIGTERM)
		}
		w = c.NewWorker()
		w.Env = awsEnv
		w.Start(config)
	}
	read := func(session string) providertest.Outcome {
		t.Helper()
		return submit("run", "--session", session, "--from", "both", "--", "cat", "first", "second")
	}
	wantFiles := func(session string) {
		t.Helper()
		if got := read(session); got.Stdout != "1\n2\n" {
			t.Fatalf("%s has %q: %s", session, got.Stdout, got.Stderr)
		}
	}

	replaceNode(inJetStream)
	submit("run", "--session", "a", "--", "sh", "-c", "echo 1 >first").WantStatus(0)
	submit("snapshot", "create", "--session", "a", "--name", "one").WantStatus(0)
	replaceNode(inS3)
	submit("run", "--session", "b", "--from", "one", "--", "sh", "-c", "echo 2 >second").WantStatus(0)
	submit("snapshot", "create", "--session", "b", "--name", "both").WantStatus(0)
	if objects := b.objects(); len(objects) != 1 {
		t.Fatalf("the bucket has %d objects, want only the new layer", len(objects))
	}
	replaceNode(inS3)
	wantFiles("c")
	replaceNode(inJetStream)
	if got := read("d"); !strings.Contains(got.Stderr, "snapshots.store") {
		t.Fatalf("a worker without the bucket says %q, %q", got.Stdout, got.Stderr)
	}

	c.Yardctl("backup", backup).WantStatus(0)
	w.Signal(syscall.SIGKILL)
	w = nil
	c.Wipe()
	b.empty()
	c.Yardctl("restore", backup).WantStatus(0)
	replaceNode(inS3)
	wantFiles("e")

	c.Yardctl("tenants", "remove", "default").WantStatus(0)
	if objects := b.objects(); len(objects) != 0 {
		t.Errorf("a removed tenant has left %d objects", len(objects))
	}
}

func TestCheck_NamesWhatIsWrongWithTheBucket(t *testing.T) {
	t.Parallel()
	newBucket(t) // the server is up
	w := rig.InitCluster(t, binDir, 1).NewWorker()
	for want, env := range map[string][]string{"NoSuchBucket": awsEnv, "set AWS_REGION": append(slices.Clone(awsEnv), "AWS_REGION=")} {
		w.Env = env
		if got := providertest.Start(t, w.Command("snapshots: {store: 's3://absent'}", "check")).Wait(); !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("worker check does not say %q: %s%s", want, got.Stdout, got.Stderr)
		}
	}
}
