package local

import (
	"fmt"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSnapshot_ATallStackKeepsItsLargeLayer(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	box := n.open(providers.Ref{})
	box.OK(hosttest.Command("mkdir gone; echo 1 > gone/f"))
	n.capture(box)
	box.OK(hosttest.Command("head -c 500000 /dev/zero > /tmp/big"))
	large := n.capture(box).Tree.Volume[1]

	var tree wire.Tree
	for i := range maxDepth {
		box.OK(hosttest.Command(fmt.Sprintf("rm -rf gone brief*; echo > brief%d; echo %[1]d >> log", i)))
		tree = n.capture(box).Tree
		if layers := tree.Volume; len(layers) < 3 || len(layers) > maxDepth || layers[1] != large || layers[len(layers)-1].Size > 50_000 {
			t.Fatalf("edit %d gives the layers %v, want at most %d, with the large one second and a small one on top", i, layers, maxDepth)
		}
	}
	n.open(n.ref("fork", tree)).Want(listFiles, box.OK(hosttest.Command(listFiles)))
}
