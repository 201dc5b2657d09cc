//go:build docker

package docker

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestASnapshotOfLocalStartsHereAndGoesBack(t *testing.T) {
	t.Parallel()
	fleet := providertest.NewFleet(t, bin, config("", onImage(baseImage))+"  host: {type: local}\n")
	providertest.WantFilesTravel(t, fleet, "host", "default")
}

func TestASnapshotKeepsAWritableRoot(t *testing.T) {
	t.Parallel()
	const policy = "policy: {writable_root: true}"
	files := testimage.Files(t, testimage.File{Name: "etc/issue", Body: "1\n"}, testimage.File{Name: "etc/apt/a", Body: "2\n"}, testimage.File{Name: "etc/apt/b", Body: "3\n"})
	image := newRootRegistry(t).Push(t, "small:v1", ownImage(t, testimage.Shell(t, "stat", "chown", "chmod", "mv", "rm", "tee", "ls"), files))
	source := newSession(t, policy, "image: "+image.Tagged)
	const look = "cat /new /tmp/f /workspace/f; stat -c '%a %u:%g' /new /workspace/f; ls /etc/moved /etc/issue* /etc/apt 2>&1 || true"
	source.Want("echo 1 | tee /new /tmp/f f >/dev/null && chown 7:8 /new f && chmod 4750 /new && rm /etc/issue && mv /etc/apt /etc/moved", "")
	want, snapshot := source.OK(client.Command(look)), source.Snapshot()

	fork := source.Fleet.From(t, "default", snapshot)
	fork.Want(look, want)
	fork.Want("echo 2 > /new && rm -r /etc/moved/a", "")
	source.Fleet.From(t, "default", fork.Snapshot()).Want(look, fork.OK(client.Command(look)))

	// A session keeps its image when the profile names another, so its restore still works.
	source.Fleet.Configure(t, config(policy, onImage(pauseImage)))
	source.Fleet.Submit(t, "run", "--session", "other", "--from", snapshot, "true").WantInStderr("the snapshot's root was made from the image")
	fork.OK(client.Restore(snapshot))
	fork.Want(look, want)
}
