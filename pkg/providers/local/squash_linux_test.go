package local

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (n node) captureOf(ref providers.Ref) wire.Tree {
	n.t.Helper()
	captured, err := n.Provider.(providers.Snapshotter).Capture(n.t.Context(), ref, n.store)
	must(n.t, err)
	return captured.Tree
}

// The test is not parallel, since it lowers a limit to spare the time of that many layers.
func TestWritableRoot_ATallStackIsMerged(t *testing.T) {
	defer func(was int) { maxRootDepth = was }(maxRootDepth)
	maxRootDepth = 3
	n := newNode(t, true, &tarStore{})
	_, image := push(t, file{Name: "opt/"}, file{Name: "opt/kept"}, file{Name: "opt/gone"}, file{Name: "opt/d/"}, file{Name: "opt/d/old"})
	var tall []wire.Layer
	for _, files := range []map[string]string{{"opt/.wh.gone": "", "opt/brief": "", "opt/.wh.d": ""}, {"opt/d/new": "1\n"}, {"opt/.wh.brief": "", "opt/late": ""}} {
		tall = append(tall, n.store.layerOf(t, files)...)
	}
	ref := n.ref("tall", wire.Tree{Root: tall})
	ref.Image = image.Pinned
	box := n.open(ref)
	var tree wire.Tree
	for i, command := range []string{"echo 2 >> /opt/d/new", "rm /opt/late"} {
		box.OK(hosttest.Command(command))
		if tree = n.captureOf(ref); len(tree.Root) != 2+i {
			t.Fatalf("after %q the root has %d layers, want %d", command, len(tree.Root), 2+i)
		}
	}
	ref = n.ref("fork", tree)
	ref.Image = image.Pinned
	n.open(ref).Want("cd /opt; ls . d; cat d/new", ".:\nd\nkept\n\nd:\nnew\n1\n2\n")
}

func TestSnapshot_OfAForkWhoseOriginACrashHasLost(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	ref := n.ref("fork", wire.Tree{Volume: n.store.layerOf(t, map[string]string{"workspace/inherited": "1\n"})})
	box := n.open(ref)
	if !isLayered(n.place(box)) {
		t.Skip("a copy's origin is synced")
	}
	box.OK(hosttest.Command("echo 2 > own"))
	must(t, n.Stop(t.Context(), box.Info().Handle))
	must(t, os.Truncate(filepath.Join(n.place(box).Volume, originFile), 0))
	n.open(n.ref("next", n.captureOf(ref))).Want("cat inherited own", "1\n2\n")
}
