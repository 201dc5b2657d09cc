package e2e

import (
	"bytes"
	"io"
	"slices"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
)

// The node that took the snapshots is gone, so the other has only the store to go by.
func TestSnapshot_ComesWholeFromTheStoreOrNotAtAll(t *testing.T) {
	t.Parallel()
	fleet, ctx := testfleet.Start(t), testfleet.Context(t)
	first := fleetStartNode(t, fleet, "")
	submit, blobs := submitterOf(t, fleet.Agent("coder")), queue.NewBlobs(fleet.Dial(fleet.Worker))
	var known []string
	// takeSnapshot returns the key of the one layer that it adds.
	takeSnapshot := func(name string) string {
		submit("run", "echo "+name+" > "+name).WantStatus(0)
		submit("snapshot create --name", name).WantStatus(0)
		keys, err := blobs.List(ctx, testfleet.Tenant)
		check(t, err)
		keys = slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(known, key) })
		if len(keys) != 1 {
			t.Fatalf("the snapshot %s added the blobs %q, want one", name, keys)
		}
		known = append(known, keys[0])
		return keys[0]
	}
	takeSnapshot("sound")
	submit("snapshot rm", printedID(t, submit("fork default orphan"))).WantStatus(0)
	damaged, missing := takeSnapshot("damaged"), takeSnapshot("missing")
	submit("destroy default").WantStatus(0)
	first.Signal(syscall.SIGTERM)
	fleetStartNode(t, fleet, "")

	submit("snapshot rm sound").WantStatus(0)
	submit("run --session orphan", "cat *").Want(0, "sound\n")

	wantError := func(snapshot string) {
		t.Helper()
		for _, command := range []string{"ls --session new-" + snapshot + " --from ", "restore --session orphan ", "snapshot export "} {
			args := []string{snapshot}
			if command == "snapshot export " {
				args = append(args, t.TempDir()+"/tar")
			}
			submit(command, args...).Want(125, "").WantInStderr("layer", snapshot)
		}
		submit("ls --session mounting-"+snapshot, "--mount", snapshot+":/data", "/data").Want(125, "").WantInStderr("layer", snapshot)
		if got := submit("ls --session new-" + snapshot); got.Stdout != "" {
			t.Errorf("a session from the %s snapshot has some files: %v", snapshot, got)
		}
		submit("run --session orphan", "cat *").Want(0, "sound\n")
	}
	check(t, blobs.Delete(ctx, testfleet.Tenant, missing))
	wantError("missing")

	blob, err := blobs.Get(ctx, testfleet.Tenant, damaged)
	check(t, err)
	defer blob.Close()
	content, err := io.ReadAll(blob)
	check(t, err)
	content[len(content)/2] ^= 1
	check(t, blobs.Delete(ctx, testfleet.Tenant, damaged))
	check(t, blobs.Put(ctx, testfleet.Tenant, damaged, bytes.NewReader(content), int64(len(content))))
	wantError("damaged")
}
